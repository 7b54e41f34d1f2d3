"""Measures an indexed top ten and many watchers, through `projector run` on real Kafka and Redis.

python -m benchmarks.queries
"""

import argparse
import asyncio
import re
import statistics
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import uvloop

from projector.sandbox.kafka import Broker
from projector.sandbox.redis import Server
from tests.support.kafka import Kafka
from tests.support.projector import Lab

ROW = b'{"sensor":"k%07d","temperature":%.1f,"humidity":%.4f,"site":"north-%d","time":"2024-11-28T13:47:09Z"}'
TOP_TEN = "/rows?order=value.humidity.desc&limit=10"


def load(lab, topic, projector, numbers):
    random = Random(numbers.start)
    rows = ((f"k{n:07}", ROW % (n, random.uniform(15, 30), random.uniform(0, 100), n % 50)) for n in numbers)
    lab.kafka.send_all(topic, rows)
    assert projector.settle(1800).status()["rows"] == numbers.stop


def spread(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"median {1000 * cuts[49]:.1f} ms, 99th percentile {1000 * cuts[98]:.1f} ms"


def latency(projector, path, times):
    connection, seconds = HTTPConnection(urlsplit(projector.url).netloc), []
    for _ in range(times):
        began = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read()
        seconds.append(time.perf_counter() - began)
        assert response.status == 200, body
    connection.close()
    return spread(seconds)


class Watcher(asyncio.Protocol):
    """Reads as little as it can, since it shares the machine with the server."""

    def __init__(self, path, delays):
        self.path, self.delays, self.ready = path, delays, asyncio.Event()
        self.pending, self.latest = b"", 0

    def connection_made(self, transport):
        transport.write(b"GET %b HTTP/1.1\r\n\r\n" % self.path.encode())

    def data_received(self, data):
        data, self.pending = self.pending + data, data[-40:]
        if not self.ready.is_set() and b"event: ready" in data:
            self.ready.set()
        for sent in map(int, re.findall(rb'"sent":(\d+)}', data)):
            if sent > self.latest:
                self.latest = sent
                self.delays.append((time.time_ns() - sent) / 1e9)


async def watch(lab, topic, projector, count, changes, seconds):
    """Every watcher is sent every change. The delay is that of each tenth of a second's first change."""
    loop, delays, port = asyncio.get_running_loop(), [], urlsplit(projector.url).port
    paths = ["/rows?watch=true&prefix=live", "/rows?watch=true&prefix=live&value.humidity=gt.100"]
    links = [
        await loop.create_connection(lambda n=n: Watcher(paths[n % 2], delays), "127.0.0.1", port) for n in range(count)
    ]
    await asyncio.wait_for(asyncio.gather(*(watcher.ready.wait() for _, watcher in links)), 120)
    producer, began = lab.kafka.producer(), time.monotonic()
    for tick in range(10 * seconds):
        sent = time.time_ns()
        producer.produce(topic, b'{"humidity":101,"sent":%d}' % sent, b"live")
        for n in range(1, changes // 10):
            producer.produce(topic, b'{"humidity":101,"tick":%d}' % tick, b"live%d" % n)
        producer.poll(0)
        await asyncio.sleep(began + (tick + 1) / 10 - time.monotonic())
    deadline = time.monotonic() + 10
    while (current := sum(watcher.latest == sent for _, watcher in links)) < count and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    for transport, _ in links:
        transport.close()
    return f"{current} got the last change; from produce to event: {spread(delays)}"


def measure(lab, options):
    topic = lab.topic(partitions=8)
    projector = lab.run(sources=[{"topic": topic}], shards=8, indexes=[{"path": "value.humidity"}])
    for numbers in (range(options.rows // 10), range(options.rows // 10, options.rows)):
        load(lab, topic, projector, numbers)
        print(f"indexed top ten of {numbers.stop:,} rows: {latency(projector, TOP_TEN, 500)}", flush=True)
    print(f"indexed filter, 100 rows: {latency(projector, '/rows?value.humidity=gt.99', 100)}", flush=True)
    print(f"plain page, 100 rows: {latency(projector, '/rows', 200)}", flush=True)
    outcome = uvloop.run(watch(lab, topic, projector, options.watchers, options.changes, options.seconds))
    print(f"{options.watchers} watchers of {options.changes:,} changes a second: {outcome}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--watchers", type=int, default=500)
    parser.add_argument("--changes", type=int, default=1000, help="a second, while watching")
    parser.add_argument("--seconds", type=int, default=10, help="of watching")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Broker(Path(scratch, "kafka")) as broker,
        Server(Path(scratch, "redis")) as server,
        Lab(Kafka(broker.address), server, Path(scratch)) as lab,
    ):
        measure(lab, options)


if __name__ == "__main__":
    main()
