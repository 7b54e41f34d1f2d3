"""What a user's own tools would do to Kafka."""

import json
from contextlib import contextmanager

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from tests.support.waiting import until


def wire(value):
    """Bytes and None go as they are, text as UTF-8, and anything else as JSON."""
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def settle(futures):
    return {key: future.result(60) for key, future in futures.items()}


class Kafka:
    def __init__(self, address, **settings):
        self.address = address
        self.settings = {"bootstrap.servers": address, "log_level": 0, "retry.backoff.ms": 10, **settings}
        self.admin = AdminClient(self.settings)
        self._producer = self.producer()

    def producer(self, **settings):
        usual = {"partitioner": "murmur2_random", "enable.idempotence": True, "message.max.bytes": 8 << 20}
        fast = {"topic.metadata.refresh.fast.interval.ms": 20, "allow.auto.create.topics": False}
        return Producer(self.settings | usual | fast | settings)

    def topics(self):
        return {name: len(topic.partitions) for name, topic in self.admin.list_topics(timeout=30).topics.items()}

    def create(self, topic, partitions=3, config=None, replicas=-1):
        settle(self.admin.create_topics([NewTopic(topic, partitions, replicas, config=config or {})]))
        until(lambda: topic in self.topics())
        return topic

    def delete(self, topic):
        settle(self.admin.delete_topics([topic]))
        until(lambda: topic not in self.topics())
        self._producer = self.producer()

    def add_partitions(self, topic, total):
        settle(self.admin.create_partitions([NewPartitions(topic, total)]))
        until(lambda: self.topics()[topic] == total)
        self._producer = self.producer()

    def configure(self, topic, config):
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET) for name, value in config.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        settle(self.admin.incremental_alter_configs([resource]))

    def offsets(self, topic, spec=None):
        """The true ends, by partition, unless another OffsetSpec is given."""
        asked = {TopicPartition(topic, number): spec or OffsetSpec.latest() for number in range(self.topics()[topic])}
        found = settle(self.admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED))
        return {place.partition: info.offset for place, info in found.items()}

    def starts(self, topic):
        return self.offsets(topic, OffsetSpec.earliest())

    def trim(self, topic, offsets=None):
        """Deletes the records below the offsets, by partition; by default all."""
        places = [TopicPartition(topic, *place) for place in (offsets or self.offsets(topic)).items()]
        settle(self.admin.delete_records(places))

    def send(self, topic, key, value, **more):
        """Returns (partition, offset). `more` may be partition, timestamp and headers."""
        delivered = []
        self._producer.produce(topic, wire(value), wire(key), on_delivery=lambda *got: delivered.append(got), **more)
        self._producer.flush(60)
        [(error, message)] = delivered
        assert error is None, error
        return message.partition(), message.offset()

    def send_all(self, topic, records, **more):
        """`records` are (key, value) pairs."""
        errors = []

        def note(error, _):
            errors.extend([error] if error else [])

        for count, (key, value) in enumerate(records, 1):
            self._producer.produce(topic, wire(value), wire(key), on_delivery=note, **more)
            if count % 50_000 == 0:
                self._producer.flush(60)
        assert self._producer.flush(60) == 0
        assert not errors, errors[0]

    @contextmanager
    def transaction(self, transactional_id, commit=True):
        """Gives a producer in an open transaction, which is committed or aborted when the block ends."""
        producer = self.producer(**{"transactional.id": transactional_id})
        producer.init_transactions(60)
        producer.begin_transaction()
        yield producer
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)

    def read(self, topic):
        """Every committed record that can be read now, in the order of partition and offset."""
        remaining, records = set(range(self.topics()[topic])), []
        reading = {"group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(self.settings | reading | {"fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"})
        consumer.assign([TopicPartition(topic, number, -2) for number in remaining])

        def finished():
            while remaining and (messages := consumer.consume(10_000, 0.03)):
                for message in messages:
                    if not message.error():
                        records.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        remaining.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
            return not remaining

        try:
            until(finished)
        finally:
            consumer.close()
        return sorted(records, key=lambda record: (record.partition(), record.offset()))

    def groups(self):
        return {group.group_id for group in self.admin.list_consumer_groups().result(60).valid}

    def members(self, group):
        """For each member, the partitions that it has."""
        try:
            found = settle(self.admin.describe_consumer_groups([group]))[group]
        except KafkaException:
            return []
        return [[place.partition for place in member.assignment.topic_partitions] for member in found.members]

    def committed(self, group):
        found = settle(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))[group]
        return {(place.topic, place.partition): place.offset for place in found.topic_partitions}
