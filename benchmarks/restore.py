"""How long a restore into an empty Redis takes, and the projector's memory meanwhile, for ten times the rows.

python -m benchmarks.restore
"""

import time

from benchmarks.contenders import catch_up
from benchmarks.harness import Peak, broker, fresh_lab, megabytes, write_default
from benchmarks.workloads import WORKLOADS, Events


def measure(kafka, rows):
    topic = f"rows-{rows}"
    Events(rows, rows).load(kafka, topic)
    with fresh_lab(kafka) as lab:
        builder = lab.start(write_default(lab, **WORKLOADS["million"].spec(topic)))
        catch_up(builder)
        builder.stop()
        projector = lab.start(*builder.files).settle()
        lab.redis.flushall()
        began = time.monotonic()
        with Peak(projector.process.pid) as peak:
            while not projector.status()["answering"]:
                time.sleep(0.2)
            seconds = time.monotonic() - began
        assert projector.status()["rows"] == rows
        redis = megabytes(lab.server.daemon.pid)
        print(f"{rows:,} rows: {seconds:.1f} s from FLUSHALL, projector {peak.megabytes:.0f} MB, Redis {redis:.0f} MB")


if __name__ == "__main__":
    with broker() as running:
        for count in (100_000, 1_000_000):
            measure(running, count)
