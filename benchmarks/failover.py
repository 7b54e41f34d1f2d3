"""How long reading pauses after SIGKILL of one of three replicas, and whether the other two fail a query meanwhile.

    python -m benchmarks.failover [ROUNDS]

Every setting is the default. The clock stops when `fresh=true` answers, that is, when every shard reflects what every
source partition held just after the kill.
"""

import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from projector.sandbox.kafka import Broker
from projector.sandbox.redis import Server
from tests.support.kafka import Kafka
from tests.support.projector import Lab, names_of
from tests.support.waiting import until

KEYS = [f"k{number}" for number in range(10_000)]
PARTITIONS = 6


def feed(kafka, topic, stopping):
    """A round of all the keys takes about five seconds. Returns each key's count."""
    sent = Counter()
    while not stopping.wait(0.05):
        start = sent.total() % len(KEYS)
        kafka.send_all(topic, [(key, b"{}") for key in KEYS[start : start + 100]])
        sent.update(KEYS[start : start + 100])
    return sent


def query(replica, stopping):
    outcomes, chance = Counter(), random.Random(1)
    while not stopping.wait(0.005):
        try:
            outcomes[replica.get(chance.choice(KEYS)).status_code] += 1
        except httpx.TransportError as error:
            outcomes[type(error).__name__] += 1
    return outcomes


def shared_by_three(kafka, group):
    shares = kafka.members(group)
    return len(shares) == 3 and min(map(len, shares)) >= 2


def kill_one(kafka, topic, victim, survivors, pool):
    stopping = threading.Event()
    readers = [pool.submit(query, replica, stopping) for replica in survivors]
    try:
        began = time.monotonic()
        victim.kill()
        for partition in range(PARTITIONS):
            kafka.send(topic, "probe", {}, partition=partition)
        survivors[0].http.get("/rows", params={"fresh": "true", "timeout": "50s", "limit": 1}).raise_for_status()
        seconds = time.monotonic() - began
    finally:
        stopping.set()
    return seconds, sum((reader.result() for reader in readers), Counter())


def measure(lab, rounds):
    kafka, topic = lab.kafka, lab.topic(partitions=PARTITIONS)
    kafka.send_all(topic, [(key, b"{}") for key in KEYS])
    file = lab.write(sources=[{"topic": topic, "fields": {"n": {"count": {}}}}], kafka={"consumer": {}}, shards=8)
    names, replicas = names_of(file), [lab.start(file).settle() for _ in range(2)]
    stopping, pauses, outcomes = threading.Event(), [], Counter()
    with ThreadPoolExecutor(3) as pool:
        feeder = pool.submit(feed, Kafka(kafka.address), topic, stopping)
        try:
            for _ in range(rounds):
                replicas.append(lab.start(file))
                until(lambda: all(shared_by_three(kafka, group) for group in (names.route_group, names.reduce_group)))
                until(lambda: replicas[-1].http.get("/rows?fresh=true&limit=1").status_code == 200)
                seconds, answers = kill_one(kafka, topic, replicas.pop(0), replicas, pool)
                print(f"Reading resumed after {seconds:.1f} s; the others answered {dict(answers)}", flush=True)
                pauses.append(seconds)
                outcomes += answers
        finally:
            stopping.set()
    counted = {item["key"]: item["value"]["n"] for item in replicas[0].items(fresh="true")}
    assert counted == feeder.result() + Counter(KEYS) + Counter(probe=rounds * PARTITIONS), "the counts are wrong"
    print(f"Median {statistics.median(pauses):.1f} s, longest {max(pauses):.1f} s, over {rounds} kills")
    print(f"{outcomes.total() - outcomes[200]} of {outcomes.total()} queries failed; every count is exact")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory, "kafka")) as broker,
        Server(Path(directory, "redis")) as server,
        Lab(Kafka(broker.address), server, Path(directory)) as lab,
    ):
        measure(lab, int(sys.argv[1]) if sys.argv[1:] else 5)
