"""Shows that the fault tests can fail: with each safeguard taken out in turn, the test named for it must go red.

python -m tests.faults.safeguards
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from projector.engine import shard
from projector.engine.names import Names
from projector.language.events import Arrivals
from projector.store import reader, writer
from projector.store.layout import TOKEN, Token


def admit_repeats():
    admit = shard.admit

    def admit_all(checkpoint, parcels, *args):
        admitted = admit(checkpoint, parcels, *args)
        ranges = [range_ for _, parcel in parcels for range_ in parcel.ranges if range_.events]
        admitted.arrivals = [Arrivals(range_.topic, range_.partition, range_.events) for range_ in ranges]
        return admitted

    shard.admit = admit_all


def fence_nobody():
    Names.shard_transactions = lambda names, _: f"{names.reduce_group}.{secrets.token_hex(8)}"


def set_without_comparing():
    comparison = "(redis.call('HGET', KEYS[1], '!token') or '') ~= ARGV[1]"
    assert comparison in writer._APPLY
    writer._APPLY = writer._APPLY.replace(comparison, "false")


def fold_whatever_is_read():
    writer.ShardWriter._expect = lambda *_: None


def serve_whatever_is_read():
    reader.Reader._vouch = lambda _, __, data, ___: TOKEN.decode(data) if data else Token(1, "", 0, False, 0)


@dataclass(frozen=True)
class Safeguard:
    take_out: Callable[[], None]
    test: str


_KILL = "test_commit_steps.py::test_a_kill_at_this_step_loses_and_doubles_nothing"
_ZOMBIE = "test_zombies.py::test_an_owner_that_wakes_after_a_takeover_changes_nothing"
_FLUSH = "test_redis_damage.py::test_a_flush_just_before_a_fold_gives_503_and_then_the_right_count"
SAFEGUARDS = {
    "the position check": Safeguard(admit_repeats, f"{_KILL}[one shard's parcel written]"),
    "the shard's fencing": Safeguard(fence_nobody, f"{_ZOMBIE}[before the transaction]"),
    "the compare-and-set": Safeguard(set_without_comparing, f"{_ZOMBIE}[committed]"),
    "the token check on a fold's reads": Safeguard(fold_whatever_is_read, _FLUSH),
    "the token check on a query's reads": Safeguard(serve_whatever_is_read, _FLUSH),
}


def run(tests, **environment):
    """Pytest's exit status, and the first line of each failed test. An error in a fixture is not among them."""
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        command = [sys.executable, "-m", "pytest", f"--junitxml={report}", *(f"tests/faults/{one}" for one in tests)]
        status = subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL).returncode
        return status, [one.attrib["message"].partition("\n")[0] for one in ElementTree.parse(report).iter("failure")]


def main():
    status, failures = run(dict.fromkeys(one.test for one in SAFEGUARDS.values()))
    if status:
        return f"The tests do not pass with every safeguard in place: {failures}"
    print("With every safeguard in place, the tests pass.", flush=True)
    unproven = []
    for name, safeguard in SAFEGUARDS.items():
        _, failures = run([safeguard.test], WITHOUT_SAFEGUARD=name)
        red = bool(failures) and failures[0].startswith(("assert", "AssertionError"))
        unproven += [] if red else [name]
        print(
            f"Without {name}: {'red' if red else 'NOT RED'}\n  {safeguard.test}\n  {''.join(failures):.200}", flush=True
        )
    return f"No test missed {', '.join(unproven)}." if unproven else 0


if __name__ == "__main__":
    sys.exit(main())
