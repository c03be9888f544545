import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Parallel Consumer, by key. It has no dead letters, so its function retries and writes them. */
public class Peer {
  public static void main(String[] args) throws Exception {
    Trial.serve(Peer::start);
  }

  static AutoCloseable start(Trial t) {
    var config = t.consumerConfig();
    config.put("max.poll.records", 5000);
    var producer = new KafkaProducer<byte[], byte[]>(t.producerConfig());
    var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<byte[], byte[]>builder()
        .consumer(new KafkaConsumer<byte[], byte[]>(config))
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .maxConcurrency(t.number("concurrency") > 256 ? 512 : 256) // 4,096 threads are far slower
        .messageBufferSize(20_000)
        .commitMode(ParallelConsumerOptions.CommitMode.PERIODIC_CONSUMER_SYNC)
        .commitInterval(Duration.ofSeconds(1))
        .build());
    processor.subscribe(List.of(t.text("topic")));
    processor.poll(context -> handle(t, producer, context.getSingleConsumerRecord()));
    return () -> {
      processor.closeDontDrainFirst();
      producer.close();
    };
  }

  static void handle(Trial t, KafkaProducer<byte[], byte[]> producer, ConsumerRecord<byte[], byte[]> record) {
    RuntimeException failure = null;
    for (int i = 0; i < Trial.TRIES; i++) {
      try {
        t.handle(record.value());
        return;
      } catch (RuntimeException e) {
        failure = e;
      }
    }
    var copy = new ProducerRecord<>(t.text("moved"), null, record.key(), record.value(), List.of(record.headers().toArray()));
    copy.headers().add("x-failure-reason", failure.getMessage().getBytes());
    try {
      producer.send(copy).get();
    } catch (InterruptedException | ExecutionException e) {
      throw new IllegalStateException(e);
    }
    t.confirm();
  }
}
