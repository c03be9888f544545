import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;

/** The handler and the clock of package trial, for the Java peers. */
final class Trial {
  /** Starts consuming. Closing the result commits. */
  interface Starter {
    AutoCloseable start(Trial t) throws Exception;
  }

  static final int TRIES = 3;
  private static final String BYTES = "org.apache.kafka.common.serialization.ByteArray";

  /** Made once and without a stack, as the Go peers' error is. */
  private static final RuntimeException BAD = new RuntimeException("the order was refused", null, false, false) {};

  private final Map<String, String> spec = new HashMap<>();
  private final long failPercent, sleepMillis;
  private final LongAdder settled = new LongAdder();
  private final CountDownLatch started = new CountDownLatch(1);
  private volatile long began;
  private long cpuBefore;

  /** Runs a trial for each line of key=value pairs on stdin, and answers with a line of JSON. */
  static void serve(Starter peer) throws Exception {
    var in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; ) {
      var t = new Trial(line);
      String result;
      try (var running = peer.start(t)) {
        result = t.measure();
      }
      System.out.println(result);
    }
    System.exit(0);
  }

  private Trial(String line) {
    for (var pair : line.split(" ")) {
      var parts = pair.split("=", 2);
      spec.put(parts[0], parts[1]);
    }
    failPercent = number("failPercent");
    sleepMillis = number("sleepMillis");
  }

  String text(String key) {
    return spec.get(key);
  }

  int number(String key) {
    return Integer.parseInt(spec.get(key));
  }

  Map<String, Object> consumerConfig() {
    return new HashMap<>(Map.of(
        "bootstrap.servers", text("brokers"), "group.id", text("group"),
        "key.deserializer", BYTES + "Deserializer", "value.deserializer", BYTES + "Deserializer",
        "isolation.level", "read_committed", "enable.auto.commit", false,
        "receive.buffer.bytes", -1, "max.partition.fetch.bytes", 4 << 20, "fetch.max.wait.ms", 100, "enable.metrics.push", false));
  }

  Map<String, Object> producerConfig() {
    return Map.of(
        "bootstrap.servers", text("brokers"), "acks", "all", "linger.ms", 0, "enable.metrics.push", false,
        "key.serializer", BYTES + "Serializer", "value.serializer", BYTES + "Serializer");
  }

  void handle(byte[] value) {
    if (began == 0) begin();
    if (sleepMillis > 0) {
      try {
        Thread.sleep(sleepMillis);
      } catch (InterruptedException e) {
        throw new IllegalStateException(e);
      }
    }
    if ((value[6] - '0') * 10 + value[7] - '0' < failPercent) throw BAD;
    settled.increment();
  }

  /** Notes that the broker has confirmed a dead letter. */
  void confirm() {
    settled.increment();
  }

  private synchronized void begin() {
    if (began != 0) return;
    cpuBefore = cpu();
    began = System.nanoTime();
    started.countDown();
  }

  private String measure() throws InterruptedException {
    started.await();
    long messages = number("messages"), pilot = TimeUnit.MILLISECONDS.toNanos(number("pilotMillis"));
    while (settled.sum() < messages && (pilot == 0 || System.nanoTime() - began < pilot)) Thread.sleep(1);
    long elapsed = System.nanoTime() - began, cpu = cpu() - cpuBefore;
    return "{\"Messages\":" + settled.sum() + ",\"Elapsed\":" + elapsed + ",\"CPU\":" + cpu + "}";
  }

  private static long cpu() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }
}
