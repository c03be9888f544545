import java.time.Duration;
import java.util.stream.IntStream;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.TopicPartitionOffset;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka: a record listener, with DefaultErrorHandler and DeadLetterPublishingRecoverer. */
public class Peer {
  public static void main(String[] args) throws Exception {
    java.util.logging.LogManager.getLogManager().reset();
    Trial.serve(Peer::start);
  }

  static AutoCloseable start(Trial t) {
    var producers = new DefaultKafkaProducerFactory<byte[], byte[]>(t.producerConfig());
    var recoverer = new DeadLetterPublishingRecoverer(
        new KafkaTemplate<>(producers), (record, e) -> new TopicPartition(t.text("moved"), -1));
    recoverer.excludeHeader(DeadLetterPublishingRecoverer.HeaderNames.HeadersToAdd.EX_STACKTRACE);
    var errors = new DefaultErrorHandler((record, e) -> {
      recoverer.accept(record, e); // waits for the broker
      t.confirm();
    }, new FixedBackOff(0, Trial.TRIES - 1));
    errors.setSeekAfterError(false);
    errors.setLogLevel(KafkaException.Level.TRACE);

    // Partitions are assigned, or the threads would rebalance as each one joined.
    int partitions = t.number("partitions");
    var properties = new ContainerProperties(IntStream.range(0, partitions)
        .mapToObj(p -> new TopicPartitionOffset(t.text("topic"), p)).toArray(TopicPartitionOffset[]::new));
    properties.setMessageListener((MessageListener<byte[], byte[]>) record -> t.handle(record.value()));
    properties.setAckMode(ContainerProperties.AckMode.TIME);
    properties.setAckTime(1000);
    properties.setPollTimeout(100);
    properties.setPollTimeoutWhilePaused(Duration.ZERO);
    properties.setMicrometerEnabled(false);
    properties.setStopImmediate(true);

    var config = t.consumerConfig();
    config.put("max.poll.records", t.number("failPercent") == 0 ? 5000 : 500); // a failure copies the rest
    var container = new ConcurrentMessageListenerContainer<>(
        new DefaultKafkaConsumerFactory<byte[], byte[]>(config), properties);
    container.setConcurrency(partitions);
    container.setCommonErrorHandler(errors);
    container.start();
    return () -> {
      Thread.sleep(100); // for the last record's offset to be noted
      container.stop();
      producers.destroy();
    };
  }
}
