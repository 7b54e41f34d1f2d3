"""What the supervisor does about a child that freezes."""

import subprocess
import sys

FREEZES_ONCE = """
import ctypes, os, pathlib, signal
from projector.cli import supervisor

def block_with_the_interpreter_lock():
    while True:
        ctypes.PyDLL(None).pause()

def worker():
    if not (started := pathlib.Path("started")).exists():
        started.touch()
        block_with_the_interpreter_lock()
    os.kill(os.getppid(), signal.SIGTERM)
    signal.pause()

supervisor.FROZEN_ROUNDS, supervisor._HEARTBEAT_SECONDS = 6, 0.1
supervisor.Supervisor({"idle": signal.pause, "worker": worker}).run(lambda: False, lambda: None)
"""


def test_a_child_that_blocks_with_the_interpreter_lock_shows_where_and_is_started_again(tmp_path):
    command = [sys.executable, "-c", FREEZES_ONCE]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90, check=True)

    assert "in block_with_the_interpreter_lock" in ended.stderr
    restarted = [line.partition(";")[0] for line in ended.stderr.splitlines() if "starting it again" in line]
    assert restarted == ["The process worker is frozen"]
