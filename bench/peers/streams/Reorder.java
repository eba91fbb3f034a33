import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Arrays;
import java.util.PriorityQueue;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The job in Kafka Streams, exactly once. Arguments: brokers, input topic, output topic, folder, the delay, and the
 * commit interval, both in milliseconds. With a delay of 0 it holds nothing.
 *
 * <p>Held events are also kept in a heap, so their store is never scanned.
 */
public class Reorder implements Processor<byte[], byte[], byte[], byte[]> {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final long RELEASE_STEP_MS = 100;

  /** The key is the event time and then the feature id. */
  private record Held(byte[] key, byte[] body) {
    long timeMs() {
      return ByteBuffer.wrap(key).getLong();
    }
  }

  private final long delayMs;
  private final PriorityQueue<Held> heap = new PriorityQueue<>((a, b) -> Arrays.compareUnsigned(a.key, b.key));
  private ProcessorContext<byte[], byte[]> context;
  private KeyValueStore<Bytes, byte[]> held, state;
  private long highestMs, watermarkMs;

  Reorder(long delayMs) {
    this.delayMs = delayMs;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    held = context.getStateStore("held");
    state = context.getStateStore("state");
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    try {
      JsonNode event = JSON.readTree(record.value());
      if (event.has("punctuation")) {
        release(Instant.parse(event.get("punctuation").asText()).toEpochMilli(), record);
        return;
      }
      long timeMs = Instant.parse(event.get("observed_at").asText()).toEpochMilli();
      JsonNode position = event.get("geometry").get("coordinates");
      if (Math.abs(position.get(0).asDouble()) > 180 || Math.abs(position.get(1).asDouble()) > 90) return;
      ObjectNode feature = JSON.createObjectNode().put("type", "Feature");
      feature.set("id", event.get("feature_id"));
      feature.set("geometry", event.get("geometry"));
      feature.set("properties", event.get("properties"));
      feature.set("observed_at", event.get("observed_at"));
      byte[] key = ByteBuffer.allocate(8 + record.key().length).putLong(timeMs).put(record.key()).array();
      Held entry = new Held(key, JSON.writeValueAsBytes(feature));
      if (delayMs == 0) {
        publish(entry, record);
        return;
      }
      held.put(Bytes.wrap(key), entry.body);
      heap.add(entry);
      highestMs = Math.max(highestMs, timeMs);
      if (highestMs - delayMs >= watermarkMs + RELEASE_STEP_MS) release(highestMs - delayMs, record);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void release(long beforeMs, Record<byte[], byte[]> record) {
    watermarkMs = beforeMs;
    while (!heap.isEmpty() && heap.peek().timeMs() < beforeMs) {
      Held entry = heap.poll();
      held.put(Bytes.wrap(entry.key), null);
      publish(entry, record);
    }
  }

  /** A feature's state is its event time, its revision and what was published. */
  private void publish(Held entry, Record<byte[], byte[]> record) {
    byte[] id = Arrays.copyOfRange(entry.key, 8, entry.key.length);
    byte[] stored = state.get(Bytes.wrap(id));
    long timeMs = entry.timeMs(), revision = 1;
    if (stored != null) {
      ByteBuffer last = ByteBuffer.wrap(stored);
      if (last.getLong() >= timeMs) return;
      revision = last.getLong() + 1;
    }
    byte[] tail = (",\"revision\":" + revision + "}").getBytes();
    int open = entry.body.length - 1;
    byte[] value = ByteBuffer.allocate(open + tail.length).put(entry.body, 0, open).put(tail).array();
    state.put(Bytes.wrap(id), ByteBuffer.allocate(16 + value.length).putLong(timeMs).putLong(revision).put(value).array());
    context.forward(record.withKey(id).withValue(value));
  }

  public static void main(String[] arguments) {
    String brokers = arguments[0], source = arguments[1], output = arguments[2], folder = arguments[3];
    long delayMs = Long.parseLong(arguments[4]);
    var bytes = Serdes.ByteArray();
    var held = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("held"), Serdes.Bytes(), bytes);
    var state = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("state"), Serdes.Bytes(), bytes);
    Topology topology = new Topology()
        .addSource("in", bytes.deserializer(), bytes.deserializer(), source)
        .addProcessor("p", () -> new Reorder(delayMs), "in")
        .addStateStore(held, "p")
        .addStateStore(state.withCachingEnabled(), "p")
        .addSink("out", output, bytes.serializer(), bytes.serializer(), "p");
    Properties settings = new Properties();
    settings.put("application.id", output);
    settings.put("bootstrap.servers", brokers);
    settings.put("state.dir", folder);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", arguments[5]);
    settings.put("statestore.cache.max.bytes", "134217728");
    settings.put("producer.batch.size", "262144");
    settings.put("producer.compression.type", "lz4");
    new KafkaStreams(topology, settings).start();
  }
}
