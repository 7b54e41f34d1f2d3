"""Key lookups a second and their latency on a million rows, while idle and while a backlog is being read.

With wrk on PATH: python -m benchmarks.lookups
"""

import re
import subprocess

from benchmarks.contenders import catch_up
from benchmarks.harness import broker, fresh_lab, write_default
from benchmarks.workloads import Events
from tests.support.waiting import until

ROWS, SECONDS = 1_000_000, 10
RANDOM_KEYS = 'request = function() return wrk.format("GET", string.format("/rows/s%07d", math.random(0, {last}))) end'


def load_test(url, connections, *options):
    command = ["wrk", "--threads", "1", "--connections", str(connections), "--duration", f"{SECONDS}s", "--latency"]
    said = subprocess.run([*command, *options, url], capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in said and "Socket errors" not in said, said
    rate, median, tail = (re.search(rf"^ *{name} +(\S+)", said, re.M)[1] for name in ("Requests/sec:", "50%", "99%"))
    return f"{connections} at a time: {float(rate):,.0f} a second, median {median}, 99th percentile {tail}"


def measure(kafka):
    Events(ROWS, ROWS).load(kafka, "lookups")
    with fresh_lab(kafka) as lab:
        script = lab.directory / "keys.lua"
        script.write_text(RANDOM_KEYS.format(last=ROWS - 1))
        projector = lab.start(write_default(lab, sources=[{"topic": "lookups"}]))
        catch_up(projector)
        print(f"a constant reply, {load_test(f'{projector.settle().url}/-/ready', 64)}")
        for connections in (64, 1):
            print(f"key lookups while idle, {load_test(projector.url, connections, '--script', script)}")
        projector.stop()
        Events(8 * ROWS, ROWS).produce(kafka, "lookups", later_by=ROWS)
        projector = lab.start(*projector.files)
        until(lambda: '"message": "Reading ' in projector.log.read_text())
        for connections in (64, 1):
            print(f"key lookups during a backlog, {load_test(projector.url, connections, '--script', script)}")
        assert projector.status()["lag"] > 0, "the backlog ended before the lookups did"


if __name__ == "__main__":
    with broker() as running:
        measure(running)
