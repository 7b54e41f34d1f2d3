"""A client never sees a row go back, or a partly built one, through any change."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from msgspec.structs import replace

from projector.engine.control.metadata import REVISION, revision_key
from projector.versioned import encode
from tests.api.streams import watching
from tests.faults.tripwire import Tripwire
from tests.support.projector import names_of
from tests.support.waiting import until, until_equal

STANDBY = ["--standby"]


def write(lab, topic, version, **more):
    """Each version is another revision, in which `n` means the same."""
    fields = {"n": {"count": {}}, "version": {"latest": str(version)}}
    return lab.write(sources=[{"topic": topic, "fields": fields}], **{"shards": 1} | more)


def refusal(response):
    assert response.status_code == 503, response.text
    return response.json()["reason"]


@contextmanager
def traffic(kafka, topic, pause):
    stopping = threading.Event()

    def produce():
        while not stopping.wait(pause):
            kafka.send(topic, "a", {})

    with ThreadPoolExecutor(1) as pool:
        producing = pool.submit(produce)
        try:
            yield
        finally:
            stopping.set()
    producing.result()


@contextmanager
def held_back(wire, kafka, topic):
    """Sends one event, which the revision with this tripwire does not apply until the block ends."""
    wire.arm("reduce.before_fold", "hold")
    kafka.send(topic, "a", {})
    wire.wait()
    yield
    wire.release()


def assert_unanswered(projector, *paths):
    def ask(path):
        with pytest.raises(httpx.ReadTimeout), projector.http.stream("GET", path, timeout=1.2):
            pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(ask, paths))


def test_whichever_revision_is_behind_waits_for_the_other(lab, kafka):
    topic, wires = lab.topic(partitions=1), [Tripwire(lab.directory), Tripwire(lab.directory)]
    kafka.send(topic, "a", {})
    old = lab.start(write(lab, topic, 1), command=wires[0].command).settle()
    new = lab.start(write(lab, topic, 2), command=wires[1].command, options=STANDBY).settle()

    # Until a standby has been queried, the serving revision has nothing to wait for.
    with held_back(wires[0], kafka, topic):
        new.settle()
        assert old.row("a") == {"n": 1, "version": 1}
    old.settle()

    for n, ahead, behind, wire in [(3, old, new, wires[1]), (4, new, old, wires[0])]:
        with ThreadPoolExecutor(1) as pool:
            with held_back(wire, kafka, topic):
                until_equal(lambda ahead=ahead: ahead.row("a")["n"], n)
                waiting = pool.submit(behind.row, "a")
                assert_unanswered(behind, "/rows/a", "/rows", "/rows?watch=true")
                assert refusal(behind.get("a", waitFor=f"{topic}:0:0", timeout="100ms")) == "TakingOver"
            assert waiting.result()["n"] == n


def test_a_reply_is_held_for_a_revision_that_an_earlier_release_started(lab, kafka):
    topic, wire = lab.topic(partitions=1), Tripwire(lab.directory)
    kafka.send(topic, "a", {})
    old = lab.start(write(lab, topic, 1), command=wire.command).settle()
    names = names_of(old.files[0])
    key = revision_key(names.revision)
    *_, recorded = (REVISION.decode(one.value()) for one in kafka.read(names.control) if one.key() == key)
    kafka.send(names.control, key, encode(replace(recorded, built=None)), partition=0)
    new = lab.start(write(lab, topic, 2), options=STANDBY).settle()
    assert new.row("a")["n"] == 1

    with held_back(wire, kafka, topic):
        assert_unanswered(new.settle(), "/rows/a", "/rows")
        # It may have stopped for good, so it cannot hold the replies for ever.
        assert new.row("a")["n"] == 2


def test_nothing_goes_back_under_traffic_in_a_takeover_or_its_rollback(lab, kafka):
    topic, output = lab.topic(partitions=1), lab.topic("output", 1)
    kafka.send(topic, "a", {})
    outputs, counts = [{"topic": output}], []
    # Each revision trails the other at times, since they commit at different intervals.
    first = write(lab, topic, 1, outputs=outputs, commitInterval="20ms")
    second = write(lab, topic, 2, outputs=outputs, commitInterval="700ms", shards=2)

    def published():
        return [json.loads(record.value()) for record in kafka.read(output)]

    def alternate(old, new):
        for projector in (old, new, new, old):
            counts.append(projector.row("a")["n"])
            with watching(projector) as watcher:
                watcher.until("ready")
                counts.append(watcher.rows["a"]["n"])
        assert counts == sorted(counts)
        return True

    def take_over(old, file, version):
        standby = lab.start(file, options=STANDBY)
        until(lambda: standby.status()["caughtUp"])
        alternate(old, standby)
        new = lab.start(file)
        until(lambda: new.status()["caughtUp"])
        standby.stop()
        until(lambda: old.get("a").headers.get("connection") == "close")
        alternate(old, new)
        until(lambda: published()[-1]["version"] == version)
        old.stop()
        counts.append(new.row("a")["n"])
        return new

    serving = lab.start(first).settle()
    with traffic(kafka, topic, pause=0.02):
        serving = take_over(take_over(serving, second, 2), first, 1)
    assert counts == sorted(counts)
    assert "connection" not in serving.get("a").headers
    assert [row["n"] for row in published()] == sorted(row["n"] for row in published())


def test_a_halted_revision_answers_until_its_successor_has(lab, kafka):
    topic = lab.topic(partitions=1)
    kafka.send(topic, "a", {})
    old = lab.start(write(lab, topic, 1, onBadRecord="Halt")).settle()
    kafka.send_all(topic, [("a", b"{"), ("a", {})])
    old.problem("BadRecord")
    new = lab.start(write(lab, topic, 2), options=STANDBY).settle()
    assert old.row("a") == {"n": 1, "version": 1}
    assert new.row("a") == {"n": 2, "version": 2}
    assert refusal(old.get("a")) == "BadRecord"


def test_a_rebuild_that_is_slower_than_the_traffic_says_so_and_does_not_take_over(lab, kafka):
    topic = lab.topic(partitions=1)
    old = lab.start(write(lab, topic, 1)).settle()
    one_record_a_fetch = {"max.partition.fetch.bytes": 1, "fetch.min.bytes": 100_000, "fetch.wait.max.ms": 150}
    for _ in range(20):
        kafka.send(topic, "a", {})
    with traffic(kafka, topic, pause=0.05):
        slow = lab.start(write(lab, topic, 2, kafka={"consumer": one_record_a_fetch}))
        assert not slow.problem("RebuildTooSlow")["halted"]
        assert not slow.status()["caughtUp"]
        assert refusal(slow.get("a")) == "RebuildTooSlow"
        assert '"Promoted"' not in slow.log.read_text()
        assert old.row("a")["version"] == 1


def test_a_rebuild_that_keeps_pace_just_behind_a_slow_serving_revision_takes_over(lab, kafka):
    """Each round of its catching up takes two commits, or six seconds, and it is never the one that is further on."""
    topic, command = lab.topic(partitions=1), Tripwire(lab.directory).command
    lab.start(write(lab, topic, 1), command=command, environment={"COMMIT_DELAY_SECONDS": "1"}).settle()
    with traffic(kafka, topic, pause=0.005):
        new = lab.start(write(lab, topic, 2), command=command, environment={"COMMIT_DELAY_SECONDS": "3"})
        until(lambda: '"Promoted"' in new.log.read_text(), 120)
    assert new.settle().row("a")["version"] == 2


def test_a_first_build_that_halts_answers_503_with_the_cause_until_it_has_caught_up_once(lab, kafka):
    topic = lab.topic(partitions=1)
    kafka.send_all(topic, [("a", {}), ("a", b"{"), ("a", {}), ("b", {})])
    halting = write(lab, topic, 1, onBadRecord="Halt")

    def assert_refuses(projector):
        until_equal(lambda: (projector.status()["rows"], projector.reasons()), (1, {"BadRecord"}))
        paths = ("/rows/a", "/rows/b", "/rows", "/rows?watch=true", f"/rows/a?waitFor={topic}:0:0&timeout=100ms")
        assert [refusal(projector.http.get(path)) for path in paths] == ["BadRecord"] * len(paths)
        assert f"{topic}:0:1" in projector.get("a").json()["detail"]

    assert_refuses(first := lab.start(halting))
    first.stop()
    lab.redis.flushall()
    assert_refuses(second := lab.start(halting))
    second.stop()

    skipping = lab.start(write(lab, topic, 1, onBadRecord="Skip"))
    assert skipping.get("a", fresh="true", timeout="50s").json()["n"] == 2
    skipping.stop()

    kafka.send_all(topic, [("b", b"{"), ("b", {})])
    lab.redis.flushall()
    third = lab.start(halting)
    third.problem("BadRecord")
    until_equal(third.rows, {"a": {"n": 2, "version": 1}, "b": {"n": 1, "version": 1}})


def test_a_first_build_that_is_catching_up_answers_503_and_a_wait_outlasts_it(lab, kafka):
    topic, wire = lab.topic(partitions=1), Tripwire(lab.directory)
    kafka.send_all(topic, [("a", {})] * 3)
    wire.arm("reduce.before_fold", "hold")
    projector = lab.start(write(lab, topic, 1), command=wire.command)
    wire.wait()
    until_equal(lambda: refusal(projector.get("a")), "CatchingUp")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(projector.get, "a", waitFor=f"{topic}:0:0", timeout="50s")
        wire.release()
        assert waiting.result().json()["n"] == 3
