"""What the supervisor does about a child that freezes."""

import subprocess
import sys

FREEZES_ONCE = """
import ctypes, os, pathlib, signal
from projector.cli.supervisor import Supervisor

def block_with_the_interpreter_lock():
    ctypes.PyDLL(None).sleep(60)

def worker():
    if not (started := pathlib.Path("started")).exists():
        started.touch()
        block_with_the_interpreter_lock()
    os.kill(os.getppid(), signal.SIGTERM)
    signal.pause()

Supervisor({"idle": signal.pause, "worker": worker}, frozen_seconds=5).run(lambda: False, lambda: None)
"""


def test_a_child_that_blocks_with_the_interpreter_lock_shows_where_and_is_started_again(tmp_path):
    ended = subprocess.run([sys.executable, "-c", FREEZES_ONCE], cwd=tmp_path, capture_output=True, text=True)

    assert ended.returncode == 0
    assert "in block_with_the_interpreter_lock" in ended.stderr
    restarted = [line for line in ended.stderr.splitlines() if "starting it again" in line]
    assert restarted == ["The process worker ended with status 1; starting it again"]
