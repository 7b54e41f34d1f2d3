"""Runs one workload through the projector or through a peer.

The clock runs from the first record read until the last is committed and, for the projector, can be queried.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from benchmarks.harness import Peak, cpu_seconds, fresh_lab, write_default
from benchmarks.workloads import rows_of_dump, rows_of_items
from projector.sandbox import java, programs
from projector.sandbox.kafka import VERSION

PEERS = Path(__file__).parent / "peers"
QUIX = "quixstreams==3.28.0"


@dataclass
class Result:
    seconds: float
    cpu_seconds: float
    megabytes: float
    rows: dict


def catch_up(*replicas):
    """When route began to read, and when a query first reflected all that the sources hold."""
    every_shard = {"limit": 1, "fresh": "true", "timeout": "30s"}  # A key lookup would wait for its own shard alone.
    while replicas[0].http.get(f"/{replicas[0].name}", params=every_shard).status_code != 200:
        time.sleep(0.05)
    ended = time.time()
    lines = [line for replica in replicas for line in replica.log.read_text().splitlines()]
    began = min(json.loads(line)["time"] for line in lines if '"message": "Reading ' in line)
    return datetime.fromisoformat(began).timestamp(), ended


def ours(kafka, topic, workload, events, replicas=1, **spec):
    with fresh_lab(kafka) as lab:
        file = write_default(lab, **workload.spec(topic), **spec)
        running = [lab.start(file) for _ in range(replicas)]
        processes = *(replica.process.pid for replica in running), lab.server.daemon.pid
        with Peak(*processes) as peak:
            began, ended = catch_up(*running)
            cpu = cpu_seconds(*processes)
        return Result(ended - began, cpu, peak.megabytes, rows_of_items(running[0].items()))


def _peer(command, kafka, topic, workload, events):
    """A peer prints the seconds that it took, and dumps its rows once its input is closed."""
    with fresh_lab(kafka) as lab:
        kept = events.with_quantity if workload.kind == "sum" else events.count
        dump = lab.directory / "rows.tsv"
        arguments = [kafka.address, topic, lab.namespace, workload.kind, str(kept), lab.directory / "state", dump]
        with subprocess.Popen([*command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            with Peak(process.pid) as peak:
                seconds = float(process.stdout.readline())
                cpu = cpu_seconds(process.pid)
            process.stdin.close()
            assert process.wait() == 0
        return Result(seconds, cpu, peak.megabytes, rows_of_dump(dump))


@cache
def _compiled():
    jars = java.resolve(
        f"kafka-streams-{VERSION}", f"org.apache.kafka:kafka-streams:{VERSION}", "org.slf4j:slf4j-nop:1.7.36"
    )
    classes = tempfile.TemporaryDirectory()
    javac = java.executable().resolve().with_name("javac")
    subprocess.run([javac, "-cp", jars / "*", "-d", classes.name, PEERS / "Streams.java"], check=True)
    return jars, classes


def kafka_streams(kafka, topic, workload, events, commit_millis=1000):
    jars, classes = _compiled()
    heap = "2g" if events.keys > 100_000 else "1g"  # With less, a full cache keeps the collector busy.
    jvm = [java.executable(), f"-Xmx{heap}", "-XX:+UseParallelGC", f"-Dcommit={commit_millis}"]
    return _peer([*jvm, "-cp", f"{jars}/*:{classes.name}", "Streams"], kafka, topic, workload, events)


def quix_streams(kafka, topic, workload, events):
    def build(directory):
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin/pip", "install", "--quiet", QUIX], check=True)

    python = programs.cached(QUIX.replace("==", "-"), build) / "bin/python"
    return _peer([python, PEERS / "quix.py"], kafka, topic, workload, events)
