"""`projector`, with a handler for its failpoints. `Tripwire` is the tests' end of it.

    python -m tests.faults.wrapper DIRECTORY run ...

A test arms a step by making a file in DIRECTORY. A step is the name of a failpoint, and for the publishers' also the
kind of task, as in "publish.committed forward". A step of reduce may name a shard, as in "reduce.committed shard 1".
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from tests.faults.safeguards import copy_without

directory = Path(sys.argv[1])
is_zombie = threading.Event()


def on_failpoint(name, details):
    if name == "reduce.before_commit" and (seconds := os.environ.get("COMMIT_DELAY_SECONDS")):
        time.sleep(float(seconds))
    if name == "reduce.before_commit" and is_zombie.is_set():
        # With nothing left to send, the commit does not stop to hear from the group that the shard has moved.
        flush(details["producer"])
    elif name == "reduce.batch_ended" and is_zombie.is_set():
        # It freezes again, so that the test sees what it has done before anything mends that.
        is_zombie.clear()
        (directory / "passed").touch()
        freeze()
    elif name == "restore.batch_applied":
        if details["end"] / 2 <= details["offset"] < details["end"]:
            strike_if_armed(name, details)
    elif name.startswith("publish."):
        strike_if_armed(f"{name} {details['task'].partition('/')[0]}", details)
    elif not details.get("restoring"):
        strike_if_armed(name, details)
        if "shard" in details:
            strike_if_armed(f"{name} shard {details['shard']}", details)


def strike_if_armed(step, details):
    """Only the first thread to reach the step is struck. What it has produced reaches the broker before that."""
    try:
        (directory / f"armed-{step}").rename(tripped := directory / f"tripped-{step}")
    except FileNotFoundError:
        return
    if "producer" in details:
        flush(details["producer"])
    (directory / "reached").touch()
    action = tripped.read_text()
    if action == "hold":
        while tripped.exists():
            time.sleep(0.02)
    elif action == "freeze":
        is_zombie.set()
        freeze()
    elif action == "kill":
        os.killpg(0, signal.SIGKILL)


def flush(producer):
    while producer.flush(0.1):
        pass


def freeze():
    """The signal may take a moment to stop this thread, so it also waits for the test to remove a file."""
    (frozen := directory / "frozen").touch()
    os.killpg(0, signal.SIGSTOP)
    while frozen.exists():
        time.sleep(0.01)


def run():
    if safeguard := os.environ.get("WITHOUT_SAFEGUARD"):
        sys.path.insert(0, str(copy_without(safeguard, directory)))
    from projector import failpoints
    from projector.cli.main import main
    from projector.engine.runtime import tasks
    from projector.engine.status import monitor, open_transactions

    if seconds := os.environ.get("STUCK_SECONDS"):
        tasks.STUCK_SECONDS = monitor.STUCK_SECONDS = float(seconds)
    if millis := os.environ.get("TRANSACTION_PATIENCE_MILLIS"):
        open_transactions.PATIENCE_MILLIS = int(millis)
    failpoints.install(on_failpoint)
    return main(sys.argv[2:])


sys.exit(run())
