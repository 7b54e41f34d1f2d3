"""Three projections of events, and a seeded stream of transactions for them. The others are in `logic` and `shop`.

The rows do not depend on how partitions interleave: event times are unique, a duplicate is an exact copy, and each key
that is deleted keeps to one partition. Only `refunds` is deduplicated and only `profiles` is deleted, since either
could hide a doubled or lost event. `visits` has a `ttl` that is shorter than most outages.
"""

import random
import threading
import time
from collections import Counter
from itertools import count

from confluent_kafka import KafkaException

from tests.faults.logic import Purchases, write_logic
from tests.faults.shop import TABLES, write_shop
from tests.faults.sql_tables import to_table
from tests.support.kafka import wire

ACCOUNTS = [f"account-{number}" for number in range(40)]
GUESTS = [f"guest-{number}" for number in range(20)]
"""These have only a profile, so that a tombstone removes the row."""
VISITORS = [f"visitor-{number}" for number in range(8)]
"""The later in this list, the more seldom one comes, and the more often its row expires."""
VISIT_TTL = 4000
POISON = 10**12
"""The amount in every aborted event."""
MINUTE = 60_000
SOURCES = ("payments", "refunds", "profiles")
_FIRST_PARTITIONS = 3
_PAUSE = 0.4
_MOST_RECORDS, _FULL_SIZE_UNTIL = 400, 50_000
"""After that many records, transactions shrink as the topics grow. Every change of logic reads the topics from the
start, so a long soak would otherwise spend most of its time on rebuilds."""


def write_projections(rig, topics, logic, database):
    """Each `logic` gives `accounts`, `visits`, `sessions` and `shop` other revisions, whose rows show it in a field."""
    by_account = {"key": "value.account", "time": "value.at"}
    totals = {"n": {"count": {}}, "total": {"sum": "value.amount"}}
    kafka = {"producer": {"transaction.timeout.ms": 9000}}
    accounts = rig.write(
        "accounts",
        kafka=kafka,
        shards=4 - logic % 2,
        computed={"logic": str(logic)},
        sources=[
            {
                "topic": topics["payments"],
                **by_account,
                "fields": totals | {"last": {"latest": "value.id"}, "shops": {"countDistinct": "value.shop"}},
                "forward": [{"topic": topics["copies"]}],
            },
            {
                "topic": topics["refunds"],
                **by_account,
                "dedupe": {"by": "value.id", "within": "7d"},
                "fields": {"refunds": {"count": {}}, "refunded": {"sum": "value.amount"}},
            },
            {"topic": topics["profiles"], "fields": {"version": {"latest": "value.id"}, "edits": {"count": {}}}},
        ],
        indexes=[{"path": "value.total"}],
        outputs=[{"topic": topics["updates"]}, to_table(database, "accounts")],
    )
    minutes = rig.write(
        "minutes",
        kafka=kafka | {"internalTopics": {"config": {"segment.ms": "5000", "min.cleanable.dirty.ratio": "0.01"}}},
        shards=2,
        sources=[{"topic": topics["payments"], **by_account, "fields": totals}],
        window={"size": "2m", "step": "1m"},
        outputs=[{"topic": topics["closed"], "emit": "Closed"}, to_table(database, "minutes")],
    )
    run = {"n": {"count": {}}, "first": {"first": "value.id"}, "last": {"latest": "value.id"}}
    visits = rig.write(
        "visits",
        kafka=kafka,
        shards=1,
        computed={"logic": str(logic)},
        sources=[{"topic": topics["visits"], "fields": run}],
        ttl=f"{VISIT_TTL}ms",
    )
    return (
        accounts,
        minutes,
        visits,
        *write_logic(rig, topics, logic, kafka, database),
        write_shop(rig, topics, logic, kafka),
    )


class Workload:
    def __init__(self, rig, seed, database, slowdown):
        self.database, self._pause = database, _PAUSE * slowdown
        self._kafka, self._id, self._chance = rig.kafka, rig.lab.namespace, random.Random(seed)
        names = (*SOURCES, *TABLES, "copies", "updates", "closed", "sessions", "alerts")
        self.topics = {name: rig.lab.topic(name, _FIRST_PARTITIONS) for name in names}
        for name in ("visits", "purchases"):
            self.topics[name] = rig.lab.topic(name, _FIRST_PARTITIONS, {"message.timestamp.type": "LogAppendTime"})
        self._rig, self._changes = rig, count(1)
        self.logic, self.files = 0, write_projections(rig, self.topics, 0, database)
        self.partitions = dict.fromkeys(SOURCES, _FIRST_PARTITIONS)
        self.offered, self.acknowledged = Counter(), Counter()
        """Each account's payments whose commit was begun, and was confirmed."""
        self.figures = Counter()
        self._ids, self._refunds, self._sent = count(1), [], 0
        self._purchases = Purchases(self._chance, self._ids, _FIRST_PARTITIONS)
        self._epoch = (time.time_ns() // 10**6 // MINUTE - 24 * 60) * MINUTE
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def next_logic(self):
        """A logic and its files. Every second one is a rollback to the first."""
        change = next(self._changes)
        logic = 0 if change % 2 == 0 else (change + 1) // 2
        return logic, write_projections(self._rig, self.topics, logic, self.database)

    def _run(self):
        while not self._stopping.is_set():
            try:
                self._produce()
            except KafkaException:
                self.figures["producer restarts"] += 1
        self._producer()  # Ends a transaction that a failure left open.

    def _producer(self):
        producer = self._kafka.producer(**{"transactional.id": self._id, "reconnect.backoff.max.ms": 500})
        producer.init_transactions(90)
        return producer

    def _produce(self):
        """Until the partitions change, since a new producer sees them at once."""
        partitions, producer = dict(self.partitions), self._producer()
        while partitions == self.partitions and not self._stopping.wait(self._pause):
            commits = self._chance.random() > 0.2
            most = max(10, _MOST_RECORDS * _FULL_SIZE_UNTIL // max(_FULL_SIZE_UNTIL, self._sent))
            records = [self._record(partitions, commits) for _ in range(self._chance.randrange(1, most))]
            self._sent += len(records)
            records += self._visits(commits) + self._purchases.next_records()
            producer.begin_transaction()
            for source, partition, key, value in records:
                producer.produce(self.topics[source], wire(value), wire(key), partition)
            producer.flush(90)
            if not commits:
                producer.abort_transaction(90)
                self.figures["aborted records"] += len(records)
                continue
            paid = Counter(value["account"] for source, *_, value in records if source == "payments" and "id" in value)
            self.offered += paid
            producer.commit_transaction(90)
            self.acknowledged += paid

    def _visits(self, commits):
        return [
            ("visits", number % _FIRST_PARTITIONS, key, {"id": next(self._ids) if commits else POISON})
            for number, key in enumerate(VISITORS)
            if self._chance.random() < 1 / (1 + number)
        ]

    def _record(self, partitions, commits):
        """Source, partition, key and value."""
        chance, id_ = self._chance, next(self._ids)
        [source] = chance.choices(SOURCES, [6, 2, 2])
        if source == "profiles":
            number, key = chance.choice(list(enumerate(ACCOUNTS + GUESTS)))
            value = None if chance.random() < 0.15 else {"id": id_ if commits else POISON}
            return source, number % _FIRST_PARTITIONS, key, value
        event = {
            "id": id_,
            "account": chance.choice(ACCOUNTS),
            "amount": chance.randrange(1, 10_000) / 100 if commits else POISON,
            "shop": chance.randrange(200),
            "at": self._epoch + 3 * id_ + chance.randrange(3) * (MINUTE + 1),  # Out of order, and never equal.
        }
        if source == "refunds" and commits:
            self._refunds.append(event)
            event = chance.choice(self._refunds) if chance.random() < 0.3 else event
        elif source == "payments" and chance.random() < 0.01:
            event = "{broken"
        return source, chance.randrange(partitions[source]), str(id_), event
