"""`projector sandbox`."""

import json
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from projector.cli.failure import Failure
from projector.sandbox import kafka, redis
from projector.sandbox.programs import SandboxError


@contextmanager
def servers() -> Iterator[tuple[kafka.Broker, redis.Server]]:
    """SIGTERM and Ctrl-C both end the block quietly, and stop the servers."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="projector-sandbox-") as directory:
            broker, server = kafka.Broker(Path(directory, "kafka")), redis.Server(Path(directory, "redis"))
            print(f"Starting Redis and Kafka {kafka.VERSION}", file=sys.stderr, flush=True)
            with server, broker, suppress(KeyboardInterrupt):
                yield broker, server
    except SandboxError as error:
        raise Failure(str(error)) from None


def sandbox() -> int:
    with servers() as (broker, server):
        print(json.dumps({"kafka": broker.address, "redis": server.url}), flush=True)
        while True:
            time.sleep(1)
            broker.daemon.check()
            server.daemon.check()
    return 0
