import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/** The benchmark's workloads in Kafka Streams: exactly once, on RocksDB, and tuned for throughput. */
public final class Streams {
    private static final JsonFactory JSON = new JsonFactory();
    private static final LongAdder STORED = new LongAdder();
    private static final Map<TopicPartition, AtomicLong> REACHED = new ConcurrentHashMap<>();
    private static volatile long began;

    public static void main(String[] arguments) throws Exception {
        String servers = arguments[0], topic = arguments[1], id = arguments[2], kind = arguments[3];
        KafkaStreams streams = new KafkaStreams(topology(topic, kind).build(), settings(servers, id, arguments[5]));
        streams.start();
        while (STORED.sum() < Long.parseLong(arguments[4])) {
            Thread.sleep(10);
        }
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", servers))) {
            while (!committed(admin, id)) {
                Thread.sleep(10);
            }
            System.out.println((System.nanoTime() - began) / 1e9);
        }
        System.in.readAllBytes();
        dump(streams, kind, arguments[6]);
        streams.close();
    }

    private static Properties settings(String servers, String id, String stateDirectory) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", servers);
        settings.put("application.id", id);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
        settings.put("commit.interval.ms", Integer.getInteger("commit"));
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("buffered.records.per.partition", 10_000);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 256 << 10);
        settings.put("producer.transaction.timeout.ms", 60_000);
        settings.put("topic.retention.ms", -1);
        Properties properties = new Properties();
        properties.putAll(settings);
        return properties;
    }

    private static StreamsBuilder topology(String topic, String kind) {
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, byte[]> events = builder.stream(topic, Consumed.with(Serdes.String(), Serdes.ByteArray()));
        switch (kind) {
            case "key" -> events.processValues(Counted<byte[]>::new)
                .toTable(Materialized.<String, byte[], KeyValueStore<Bytes, byte[]>>as("rows")
                    .withKeySerde(Serdes.String()).withValueSerde(Serdes.ByteArray()));
            case "field" -> events.process(ByZone::new)
                .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()))
                .processValues(Counted<byte[]>::new)
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .reduce((held, next) -> Arrays.compareUnsigned(next, 0, 8, held, 0, 8) >= 0 ? next : held,
                    Materialized.as("rows"));
            default -> events.process(Quantities::new)
                .repartition(Repartitioned.with(Serdes.String(), Serdes.Long()))
                .processValues(Counted<Long>::new)
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofHours(1)))
                .reduce(Long::sum, Materialized.as("rows"));
        }
        return builder;
    }

    private static void startClock() {
        if (began == 0) {
            began = System.nanoTime();
        }
    }

    private record Fields(String zone, long at, long quantity) {
        /** Reads only as far as the last field that is needed. */
        static Fields of(byte[] event, String last) {
            String zone = null;
            long at = 0, quantity = 0;
            try (JsonParser parser = JSON.createParser(event)) {
                parser.nextToken();
                for (String name = ""; !name.equals(last); ) {
                    name = parser.nextFieldName();
                    parser.nextToken();
                    switch (name) {
                        case "zone" -> zone = parser.getText();
                        case "at" -> at = parser.getLongValue();
                        case "quantity" -> quantity = parser.getLongValue();
                        default -> parser.skipChildren();
                    }
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return new Fields(zone, at, quantity);
        }
    }

    /** Puts the timestamp before the event, since a repartition does not keep the order across partitions. */
    private static final class ByZone extends ContextualProcessor<String, byte[], String, byte[]> {
        @Override
        public void process(Record<String, byte[]> record) {
            startClock();
            byte[] event = record.value();
            byte[] stamped = ByteBuffer.allocate(8 + event.length).putLong(record.timestamp()).put(event).array();
            context().forward(new Record<>(Fields.of(event, "zone").zone(), stamped, record.timestamp()));
        }
    }

    private static final class Quantities extends ContextualProcessor<String, byte[], String, Long> {
        @Override
        public void process(Record<String, byte[]> record) {
            startClock();
            Fields fields = Fields.of(record.value(), "quantity");
            if (fields.quantity() > 0) {
                context().forward(new Record<>(fields.zone(), fields.quantity(), fields.at()));
            }
        }
    }

    /** Notes how far the last stage has come. */
    private static final class Counted<V> extends ContextualFixedKeyProcessor<String, V, V> {
        private AtomicLong reached;

        @Override
        public void process(FixedKeyRecord<String, V> record) {
            var origin = context().recordMetadata().orElseThrow();
            if (reached == null) {
                startClock();
                reached = new AtomicLong();
                REACHED.put(new TopicPartition(origin.topic(), origin.partition()), reached);
            }
            context().forward(record);
            reached.lazySet(origin.offset() + 1);
            STORED.increment();
        }
    }

    private static boolean committed(Admin admin, String group) throws Exception {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return REACHED.entrySet().stream().allMatch(reached ->
            offsets.get(reached.getKey()) != null && offsets.get(reached.getKey()).offset() >= reached.getValue().get());
    }

    private static void dump(KafkaStreams streams, String kind, String file) throws IOException {
        try (PrintWriter out = new PrintWriter(file)) {
            if (kind.equals("sum")) {
                streams.store(StoreQueryParameters.fromNameAndType("rows", QueryableStoreTypes.<String, Long>windowStore()))
                    .all().forEachRemaining(row -> out.println(row.key.key() + "@" + row.key.window().start() + "\t" + row.value));
                return;
            }
            int from = kind.equals("field") ? 8 : 0;
            streams.store(StoreQueryParameters.fromNameAndType("rows", QueryableStoreTypes.<String, byte[]>keyValueStore()))
                .all().forEachRemaining(row ->
                    out.println(row.key + "\t" + new String(row.value, from, row.value.length - from, StandardCharsets.UTF_8)));
        }
    }
}
