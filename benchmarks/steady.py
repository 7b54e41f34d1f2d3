"""What a projection costs while idle, and the time from produce to queryable at a steady rate.

python -m benchmarks.steady
"""

import json
import statistics
import threading
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

from benchmarks.harness import broker, cpu_seconds, fresh_lab, megabytes, write_default

RATE, KEYS = 20_000, 10_000
TICKS = 50
"""A second. Each has its share of the events, and a probe."""
POLL_SECONDS = 0.004
PADDING = b"x" * 90


class Feeder(threading.Thread):
    """A probe's key changes each second, so that all partitions and shards are measured."""

    def __init__(self, kafka, topic, seconds):
        super().__init__()
        self.sent = []
        self._producer = kafka.producer(**{"compression.type": "lz4", "linger.ms": 2})
        self._topic, self._ticks = topic, seconds * TICKS

    def run(self):
        produce, began = self._producer.produce, time.monotonic()
        for tick in range(self._ticks):
            time.sleep(max(0, began + tick / TICKS - time.monotonic()))
            self.sent.append(began + tick / TICKS)  # When it was due, so a feeder that is held up counts against us.
            for number in range(tick * RATE // TICKS, (tick + 1) * RATE // TICKS):
                produce(self._topic, b'{"id":%d,"padding":"%b"}' % (number, PADDING), b"%d" % (number * 7919 % KEYS))
            produce(self._topic, b'{"tick":%d}' % tick, b"probe%d" % (tick // TICKS))
            self._producer.poll(0)
        self._producer.flush()


def delays(feeder, projector, ticks):
    """From each probe's produce until a lookup has answered with it, or with a later one."""
    connection, waiting = HTTPConnection(urlsplit(projector.url).netloc), ticks.start
    while waiting < ticks.stop:
        connection.request("GET", f"/rows/probe{waiting // TICKS}")
        with connection.getresponse() as response:
            shown, now = json.load(response).get("tick", -1), time.monotonic()
        yield from (now - sent for sent in feeder.sent[waiting : shown + 1])
        if shown < waiting or (shown + 1) % TICKS:
            time.sleep(POLL_SECONDS)
        waiting = max(waiting, shown + 1)


def measure(kafka, warm_up=90, seconds=60, idle=60):
    """The warm-up is for the broker: until its JIT has compiled the transaction coordinator, that takes a core."""
    with fresh_lab(kafka) as lab:
        topic = lab.topic(partitions=8)
        projector = lab.start(write_default(lab, sources=[{"topic": topic}])).settle()
        pid = projector.process.pid
        feeder = Feeder(kafka, topic, warm_up + seconds)
        feeder.start()
        time.sleep(warm_up)
        cpu = cpu_seconds(pid)
        seen = list(delays(feeder, projector, range(warm_up * TICKS, (warm_up + seconds) * TICKS)))
        feeder.join()
        cuts = [1000 * cut for cut in statistics.quantiles(seen, n=100, method="inclusive")]
        print(
            f"produce to queryable at {RATE:,} a second, {len(seen):,} probes: median {cuts[49]:.0f} ms, "
            f"99th percentile {cuts[98]:.0f} ms, most {1000 * max(seen):.0f} ms, "
            f"on {(cpu_seconds(pid) - cpu) / seconds:.0%} of a core"
        )
        projector.settle()
        time.sleep(35)  # By then the shuffle has been trimmed.
        cpu = cpu_seconds(pid)
        time.sleep(idle)
        print(f"idle afterwards: {megabytes(pid):.0f} MB, {(cpu_seconds(pid) - cpu) / idle:.1%} of a core", flush=True)


if __name__ == "__main__":
    with broker() as running:
        measure(running)
