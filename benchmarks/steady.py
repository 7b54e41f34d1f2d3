"""What a projection costs while idle, and the time from produce to queryable at a steady rate.

python -m benchmarks.steady
"""

import statistics
import threading
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

from benchmarks.harness import broker, cpu_seconds, fresh_lab, megabytes, write_default

RATE, KEYS, WARM_UP, SECONDS = 20_000, 10_000, 30, 20
PADDING = b"x" * 90


def feed(producer, topic, stop):
    began, tick = time.monotonic(), 0
    while not stop.wait(began + tick / 100 - time.monotonic()):
        for number in range(tick * RATE // 100, (tick + 1) * RATE // 100):
            producer.produce(topic, b'{"id":%d,"padding":"%b"}' % (number, PADDING), b"%d" % (number * 7919 % KEYS))
        producer.poll(0)
        tick += 1


def delays(producer, topic, projector):
    """Each probe is produced among the rest, and its key is then queried every 2 ms until it shows."""
    connection, ends, number = HTTPConnection(urlsplit(projector.url).netloc), time.monotonic() + SECONDS, 0
    while time.monotonic() < ends:
        number += 1
        time.sleep(number * 7 % 25 / 1000)  # So that probes do not fall into step with the batches.
        began = time.monotonic()
        producer.produce(topic, b"{}", b"probe%d" % number)
        while True:
            connection.request("GET", f"/rows/probe{number}")
            with connection.getresponse() as response:
                if response.read() and response.status == 200:
                    break
            time.sleep(0.002)
        yield time.monotonic() - began


def main():
    with broker() as kafka, fresh_lab(kafka) as lab:
        topic = lab.topic(partitions=8)
        projector = lab.start(write_default(lab, sources=[{"topic": topic}])).settle()
        pid = projector.process.pid
        time.sleep(3)
        cpu = cpu_seconds(pid)
        time.sleep(SECONDS)
        print(f"idle: {megabytes(pid):.0f} MB, {(cpu_seconds(pid) - cpu) / SECONDS:.1%} of a core")

        producer, stop = kafka.producer(**{"compression.type": "lz4"}), threading.Event()
        feeder = threading.Thread(target=feed, args=(producer, topic, stop))
        feeder.start()
        try:
            time.sleep(WARM_UP)
            seen = list(delays(producer, topic, projector))
        finally:
            stop.set()
            feeder.join()
        cuts = statistics.quantiles(seen, n=100, method="inclusive")
        print(
            f"produce to queryable at {RATE:,} a second, {len(seen)} probes: "
            f"median {cuts[49] * 1000:.0f} ms, 99th percentile {cuts[98] * 1000:.0f} ms"
        )


if __name__ == "__main__":
    main()
