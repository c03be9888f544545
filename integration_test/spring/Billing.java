import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * A Spring Kafka service with one listener for each family of dead-letter headers. Each has three
 * attempts. A value that begins with "bad" fails its first seven, so it is a dead letter twice. It
 * prints each attempt, and runs until its input ends.
 */
@Configuration(proxyBeanMethods = false)
@EnableKafka
public class Billing {
  public static void main(String[] args) throws Exception {
    new AnnotationConfigApplicationContext(Billing.class, Listeners.class);
    System.in.readAllBytes();
    System.exit(0);
  }

  static class Listeners {
    final Map<String, Integer> attempts = new java.util.concurrent.ConcurrentHashMap<>();

    @KafkaListener(topics = "${prefix}plain", groupId = "${prefix}plain-group")
    void plain(ConsumerRecord<String, String> record) {
      charge("plain", record);
    }

    @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 100), autoCreateTopics = "false", autoStartDltHandler = "false")
    @KafkaListener(topics = "${prefix}retryable", groupId = "${prefix}retryable-group")
    void retryable(ConsumerRecord<String, String> record) {
      charge("retryable", record);
    }

    void charge(String listener, ConsumerRecord<String, String> record) {
      boolean fails = attempts.merge(listener + record.value(), 1, Integer::sum) <= 7 && record.value().startsWith("bad");
      System.out.println((fails ? "failed " : "handled ") + record.value() + " in " + record.topic());
      if (fails) {
        throw new IllegalStateException("card 4242 was declined");
      }
    }
  }

  @Bean
  KafkaTemplate<String, String> kafkaTemplate() {
    Map<String, Object> config = Map.of("bootstrap.servers", System.getProperty("brokers"));
    return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(config, new StringSerializer(), new StringSerializer()));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(KafkaTemplate<String, String> template) {
    Map<String, Object> config = Map.of("bootstrap.servers", System.getProperty("brokers"), "auto.offset.reset", "earliest", "fetch.max.wait.ms", 50);
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(config, new StringDeserializer(), new StringDeserializer()));
    factory.setCommonErrorHandler(new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 2)));
    factory.getContainerProperties().setPollTimeout(100);
    return factory;
  }

  @Bean
  TaskScheduler scheduler() {
    return new ThreadPoolTaskScheduler();
  }
}
