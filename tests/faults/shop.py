"""A projection with `groupBy` and `lookup`, and a seeded stream of transactions that change its three tables.

Each order has a row that shows its customer. Each line looks up its order and then that customer, and counts in the
customer's country. Most orders belong to two customers, so a change to either opens passes in every shard.
"""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

from confluent_kafka import KafkaException

from tests.support.kafka import wire

TABLES = ("customers", "orders", "lines")
TOP = 5
_CUSTOMERS, _ORDERS, _LINES = 60, 960, 1200
"""With a row for each country, the orders still fit on one page, so that one answer holds them all."""
_COUNTRIES = ("DE", "FR", "IT", "NL")
_LARGE_CUSTOMERS = ("customers-0", "customers-1")
_PAUSE, _ATTEMPTS = 1, 10


def write_shop(rig, topics, logic, kafka):
    def customer(by, **more):
        return {"as": "customer", "topic": topics["customers"], "by": by, **more}

    orders = {
        "topic": topics["orders"],
        "mode": "Table",
        "lookup": [customer("value.customer")],
        "fields": {"version": {"latest": "value.version"}, "customer": {"latest": "customer.name"}},
    }
    lines = {
        "topic": topics["lines"],
        "mode": "Table",
        "lookup": [
            {"as": "order", "topic": topics["orders"], "by": "value.order", "required": True},
            customer("order.customer", required=True),
        ],
        "groupBy": "customer.country",
        "fields": {
            "lines": {"count": {}},
            "total": {"sum": "value.amount"},
            "least": {"min": "value.amount"},
            "top": {"collect": "[key, customer.name]", "by": "value.amount", "descending": True, "limit": TOP},
        },
    }
    return rig.write("shop", kafka=kafka, shards=3 - logic % 2, computed={"logic": str(logic)}, sources=[orders, lines])


class Shop:
    """It has a producer of its own, so that it can rest while the other sources go on."""

    def __init__(self, rig, topics, seed, slowdown):
        self._pause = _PAUSE * slowdown
        self._kafka, self._id, self._topics = rig.kafka, f"{rig.lab.namespace}-shop", topics
        self._chance, self._versions, self._rests = random.Random(f"{seed} shop"), count(1), count()
        self._sizes = dict(zip(TABLES, (_CUSTOMERS, _ORDERS, _LINES), strict=True))
        self.figures = Counter()
        self._producer, self._writing, self._stopping = None, threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        keys = [(table, f"{table}-{number}") for table in TABLES for number in range(self._sizes[table])]
        self._transact([(table, key, self._row(table)) for table, key in keys])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def at_rest(self):
        """Nothing is written within the block. It begins just after a change that takes passes and both lookups."""
        with self._writing:
            rest = next(self._rests)
            row = {"name": f"rest {rest}", "country": _COUNTRIES[rest % len(_COUNTRIES)]}
            self._transact([("customers", _LARGE_CUSTOMERS[0], row)])
            yield

    def _run(self):
        chance = self._chance
        while not self._stopping.wait(self._pause):
            commits = chance.random() > 0.2
            changes = [self._change(table) for table in chance.choices(TABLES, [1, 6, 20], k=chance.randrange(1, 30))]
            if chance.random() < 0.1:
                changes.append(("customers", chance.choice(_LARGE_CUSTOMERS), self._row("customers")))
            if not commits:  # No later change would hide this one.
                changes.append(("orders", "aborted", {"version": 0, "customer": None}))
            with self._writing:
                self._transact(changes, commits)

    def _change(self, table):
        """Table, key and row. It inserts if the key was deleted, and most updates repoint the row."""
        key = f"{table}-{self._chance.randrange(self._sizes[table])}"
        return table, key, None if self._chance.random() < 0.1 else self._row(table)

    def _row(self, table):
        chance, version = self._chance, next(self._versions)
        if table == "customers":
            return {"name": f"name {version}", "country": chance.choice(_COUNTRIES)}
        if table == "orders":
            customer = chance.choice(_LARGE_CUSTOMERS) if chance.random() < 0.8 else self._pointer("customers")
            return {"version": version, "customer": customer}
        return {"order": self._pointer("orders"), "amount": chance.randrange(-100, 10_000) / 100}

    def _pointer(self, table):
        """Some are null, and some dangle."""
        [number] = self._chance.choices([self._chance.randrange(self._sizes[table]), "none", None], [18, 1, 1])
        return None if number is None else f"{table}-{number}"

    def _transact(self, changes, commits=True):
        """After a failure it sends them again, with a producer that ends the old transaction. So none is left open."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if self._producer is None:
                    settings = {"transactional.id": self._id, "reconnect.backoff.max.ms": 500}
                    self._producer = self._kafka.producer(**settings)
                    self._producer.init_transactions(90)
                self._producer.begin_transaction()
                for table, key, row in changes:
                    self._producer.produce(self._topics[table], wire(row), wire(key))
                self._producer.flush(90)
                (self._producer.commit_transaction if commits else self._producer.abort_transaction)(90)
            except KafkaException:
                if attempt == _ATTEMPTS:
                    raise
                self._producer = None
                self.figures["producer restarts"] += 1
            else:
                self.figures["committed changes to tables" if commits else "aborted records"] += len(changes)
                return
