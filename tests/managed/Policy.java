import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Limits like those that managed clusters document. The start of a topic's name chooses them. */
public class Policy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final long MIB = 1 << 20, DAY = 86_400_000L;
    private static final Set<String> FEW =
        Set.of("cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.ms");

    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check(request.topic(), request.configs());
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.resource().name(), request.configs());
    }

    private static void check(String topic, Map<String, String> config) {
        if (topic.startsWith("bounds")) {
            within(config, "max.message.bytes", 0, 8 * MIB);
            within(config, "delete.retention.ms", 0, 701 * DAY);
            within(config, "max.compaction.lag.ms", 7 * DAY, Long.MAX_VALUE);
            within(config, "segment.ms", DAY / 6, Long.MAX_VALUE);
        } else if (topic.startsWith("few")) {
            within(config, "max.message.bytes", 0, 8 * MIB);
            if (!FEW.containsAll(config.keySet())) throw new PolicyViolationException("Not configurable");
        } else if (topic.startsWith("small")) {
            within(config, "max.message.bytes", 0, MIB);
            within(config, "retention.ms", 0, 90 * DAY);
        }
    }

    private static void within(Map<String, String> config, String name, long least, long most) {
        String value = config.get(name);
        if (value != null && (Long.parseLong(value) < least || Long.parseLong(value) > most))
            throw new PolicyViolationException(name + " must be from " + least + " to " + most);
    }

    public void configure(Map<String, ?> config) {}

    public void close() {}
}
