"""What cannot be repaired halts with its reason, keeps serving what is safe, and deletes nothing."""

import msgspec
import pytest

from projector.sandbox.process import free_ports
from projector.sandbox.redis import Server
from tests.support.projector import names_of
from tests.support.waiting import until, until_equal

COUNT = {"n": {"count": {}}}


def counting(topic, **more):
    return {"sources": [{"topic": topic, "fields": COUNT}], **more}


def halted(projector, reason, name=None):
    problem = projector.problem(reason, name)
    assert problem["halted"]
    return problem["message"]


def test_unread_records_that_retention_removed_are_named_and_can_be_accepted(lab, kafka):
    topic, copies = lab.topic(partitions=1), lab.topic("copies")
    kafka.send_all(topic, [("a", {})] * 10)

    def files(earliest, latest):
        relay = {"topic": topic, "store": False, "forward": [{"topic": copies}]}
        return [
            lab.write("earliest", **counting(topic, onDataLoss=earliest)),
            lab.write("latest", **counting(topic, onDataLoss=latest)),
            lab.write("relay", sources=[relay], onDataLoss=earliest),
        ]

    lab.start(*files("Halt", "Halt")).settle().stop()
    kafka.send_all(topic, [("a", {})] * 15)
    kafka.trim(topic, {0: 20})
    projector = lab.start(*files("Halt", "Halt"))
    for name in projector.names:
        assert "10-19" in halted(projector, "SourceDataLost", name)
    assert projector.rows() == {"a": {"n": 10}}
    projector.stop()

    projector = lab.start(*files("Earliest", "Latest")).settle()
    kafka.send(topic, "a", {})
    assert (projector.settle().row("a", "earliest"), projector.row("a", "latest")) == ({"n": 16}, {"n": 11})
    assert len(kafka.read(copies)) == 16


@pytest.mark.parametrize("running", [True, False])
def test_a_re_created_source_is_noticed_by_its_id_and_can_be_accepted(lab, kafka, running):
    topic = lab.topic(partitions=1)
    kafka.send_all(topic, [("old", {})] * 3)
    projector = lab.run(**counting(topic))
    if not running:
        projector.stop()
    kafka.delete(topic)
    kafka.send_all(lab.topic(partitions=1), [("new", {})] * 10)
    projector = projector if running else lab.start(*projector.files)
    assert "onDataLoss" in halted(projector, "SourceRecreated")
    assert projector.rows() == {"old": {"n": 3}}
    projector.stop()

    assert lab.run(**counting(topic, onDataLoss="Earliest")).rows() == {"old": {"n": 3}, "new": {"n": 10}}


def test_damage_to_our_own_topics_halts_and_leaves_the_rows(lab, kafka):
    topic = lab.topic()
    kafka.send(topic, "a", {})
    files = {name: lab.write(name, **counting(topic)) for name in ("lost", "trimmed", "deleting", "control", "newer")}
    names = {name: names_of(file) for name, file in files.items()}
    projector = lab.start(*files.values()).settle()

    kafka.delete(names["lost"].changelog)
    kafka.create(names["lost"].changelog, 2, {"cleanup.policy": "compact"})
    kafka.configure(names["trimmed"].changelog, {"cleanup.policy": "compact,delete"})
    kafka.trim(names["trimmed"].changelog)
    kafka.configure(names["trimmed"].changelog, {"cleanup.policy": "compact"})
    kafka.configure(names["deleting"].changelog, {"cleanup.policy": "compact,delete"})
    kafka.admin.delete_topics([names["control"].control])[names["control"].control].result()
    kafka.send(names["newer"].control, f"revision/{names['newer'].revision}", msgspec.msgpack.encode([2]), partition=0)

    assert "re-created" in until(lambda: "re-created" in (text := halted(projector, "ChangelogLost", "lost")) and text)
    assert "spec.revision" in halted(projector, "ChangelogTrimmed", "trimmed")
    assert "cleanup.policy=compact." in halted(projector, "TopicMisconfigured", "deleting")
    assert "projector purge" in halted(projector, "ControlTopicLost", "control")
    assert "format version 2" in halted(projector, "NewerFormat", "newer")
    assert [projector.row("a", name) for name in files] == [{"n": 1}] * 5

    kafka.configure(names["deleting"].changelog, {"cleanup.policy": "compact"})
    kafka.send(topic, "a", {})
    until_equal(lambda: projector.row("a", "deleting"), {"n": 2})
    assert [projector.row("a", name) for name in ("lost", "trimmed", "control", "newer")] == [{"n": 1}] * 4


def test_a_lost_shuffle_is_repaired_from_the_sources(lab, kafka):
    topic = lab.topic()
    projector = lab.run(**counting(topic))
    shuffle = names_of(projector.files[0]).shuffle
    kafka.send_all(topic, [(f"k{n % 5}", {}) for n in range(5000)])
    kafka.admin.delete_topics([shuffle])[shuffle].result()
    kafka.send_all(topic, [(f"k{n % 5}", {}) for n in range(5000)])
    until_equal(projector.rows, {f"k{n}": {"n": 2000} for n in range(5)})


def test_a_second_owner_of_the_prefix_waits_until_the_first_has_gone(lab, kafka):
    topic = lab.topic()
    kafka.send(topic, "a", {})
    first = lab.run(**counting(topic))
    with Server(lab.directory / "other") as other:
        second = lab.start(lab.write(**counting(topic, redis={"url": other.url})))
        assert str(lab.server.port) in halted(second, "OwnedElsewhere")
        kafka.send(topic, "a", {})
        assert (first.settle().row("a"), second.row("a")) == ({"n": 2}, 503)
        first.stop()
        assert second.settle().row("a") == {"n": 2}


def test_a_replica_is_ready_in_an_outage_only_if_its_settings_have_worked_before(lab, kafka):
    topic = lab.topic(partitions=1)
    kafka.send(topic, "a", {})
    lab.run(**counting(topic)).stop()
    kafka.delete(topic)
    proven = lab.start(lab.write(**counting(topic)))
    broken = lab.start(lab.write(**counting(topic, kafka={"bootstrapServers": f"127.0.0.1:{free_ports(1)[0]}"})))
    broken.problem("KafkaUnreachable")
    until_equal(lambda: (proven.http.get("/-/ready").status_code, proven.status()["caughtUp"]), (200, True))
    assert (broken.http.get("/-/ready").status_code, broken.status()["caughtUp"]) == (503, False)


def test_unreachable_servers_are_named_and_retried_while_the_process_stays_healthy(lab, kafka):
    topic = lab.topic()
    kafka.send(topic, "a", {})
    no_kafka, no_redis = free_ports(2)
    projector = lab.start(
        lab.write("redis", **counting(topic, redis={"url": f"redis://:hunter2@127.0.0.1:{no_redis}"})),
        lab.write("kafka", **counting(topic, kafka={"bootstrapServers": f"127.0.0.1:{no_kafka}"})),
    )
    assert f"127.0.0.1:{no_redis}" in projector.problem("RedisUnreachable")["message"]
    assert f"127.0.0.1:{no_kafka}" in projector.problem("KafkaUnreachable", "kafka")["message"]
    assert [projector.status(name)["phase"] for name in projector.names] == ["Waiting", "Waiting"]
    assert (projector.http.get("/-/healthy").status_code, projector.row("a")) == (200, 503)
    assert "hunter2" not in projector.http.get("/-/status").text + projector.log.read_text()

    with Server(lab.directory / "late", port=no_redis, options=["requirepass hunter2"]):
        until_equal(lambda: projector.row("a"), {"n": 1})
        projector.stop()
    assert "starting it again" not in projector.log.read_text()
