import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.waiting import until, until_equal


class Setting:
    def __init__(self, lab):
        self.kafka, self.topic, self.idle = lab.kafka, lab.topic(partitions=4), lab.topic("idle")
        counted = {
            "topic": self.topic,
            "where": "value.n >= 0",
            "fields": {"n": {"latest": "value.n"}, "total": {"sum": "value.n"}},
        }
        self.file = lab.write(
            sources=[counted, {"topic": self.idle, "as": "idle"}], indexes=[{"path": "value.n"}], shards=4
        )
        self.replicas = [lab.start(self.file), lab.start(self.file)]
        group = f"{lab.namespace}.rows.{self.replicas[0].settle().status()['revision']}.reduce"
        until_equal(lambda: sorted(map(len, self.kafka.members(group))), [2, 2])
        self.projector = self.replicas[1].settle()

    def send(self, key, value, **more):
        partition, offset = self.kafka.send(self.topic, key, value, **more)
        return f"{self.topic}:{partition}:{offset}"


@pytest.fixture(scope="module")
def setting(module_lab):
    return Setting(module_lab)


def test_a_thousand_writes_are_each_read_back_at_once_through_either_replica(setting):
    def rounds(client):
        key, producer, stale = f"client-{client}", setting.kafka.producer(), []
        for n in range(125):
            places = []
            producer.produce(
                setting.topic, b'{"n": %d}' % n, key, on_delivery=lambda _, sent, places=places: places.append(sent)
            )
            producer.flush(60)
            wait = {"waitFor": f"{setting.topic}:{places[0].partition()}:{places[0].offset()}", "timeout": "50s"}
            # Each replica owns half of the shards, so every other read goes through the one that did not write.
            replica, expected = setting.replicas[n % 2], {"n": n, "total": n * (n + 1) // 2}
            if n % 5:
                seen = replica.get(key, **wait).json()
            else:
                items = replica.http.get("/rows", params=wait | {"value.n": f"eq.{n}"}).json()["items"]
                seen = {item["key"]: item["value"] for item in items}.get(key)
            stale += [(key, n, seen)] if seen != expected else []
        return stale

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(rounds, range(8))) == [[]] * 8


@pytest.mark.parametrize(
    "value", [{"n": -1}, b"{not json", {"n": [1]}, None], ids=["filtered", "unreadable", "wrong type", "tombstone"]
)
def test_a_record_that_makes_no_row_ends_the_wait_too(setting, value):
    wait = {"waitFor": setting.send("no-row", value), "timeout": "50s"}
    assert setting.projector.get("no-row", **wait).json()["reason"] == "NoSuchRow"
    assert setting.projector.items(prefix="no-row", **wait) == []


def test_fresh_passes_markers_aborted_records_and_idle_partitions(setting):
    for n, commit in [(1, True), (10, False), (100, True), (1000, False)]:
        with setting.kafka.transaction(f"{setting.topic}-writer", commit) as producer:
            producer.produce(setting.topic, b'{"n": %d}' % n, b"markers")
        total = setting.projector.get("markers", fresh="true", timeout="50s").json()["total"]
        assert total == (1 if n < 100 else 101)


def test_fresh_waits_for_a_record_behind_an_open_transaction(setting):
    with setting.kafka.transaction(f"{setting.topic}-slow") as producer:
        producer.produce(setting.topic, b'{"n": 1}', b"behind", partition=0)
        producer.flush(60)
        setting.send("behind", {"n": 2}, partition=0)
        assert setting.projector.get("behind", fresh="true", timeout="1s").status_code == 504
    assert setting.projector.get("behind", fresh="true", timeout="50s").json() == {"n": 2, "total": 3}


def test_a_record_that_never_comes_ends_in_504_at_the_timeout(setting):
    began = time.monotonic()
    problem = setting.projector.get(
        "a", waitFor=[setting.send("a", {"n": 1}), f"{setting.idle}:1:0"], timeout="1s"
    ).json()
    assert 1 <= time.monotonic() - began < 9
    assert (problem["status"], problem["reason"]) == (504, "WaitTimedOut")
    assert "is not reflected yet" in problem["detail"]


def test_a_wait_ends_when_its_client_leaves(setting):
    with pytest.raises(httpx.ReadTimeout):
        setting.projector.http.get("/rows", params={"waitFor": f"{setting.idle}:0:5", "timeout": "5m"}, timeout=0.5)
    until(lambda: 'kind="wait",projection="rows",status="408"} 1.0' in setting.projector.http.get("/-/metrics").text)


def test_a_partition_is_refused_until_it_is_added(setting):
    problem = setting.projector.get("added", waitFor=f"{setting.topic}:4:0").json()
    assert (problem["status"], problem["detail"]) == (400, f"waitFor: {setting.topic} has no partition 4.")
    setting.kafka.add_partitions(setting.topic, 5)
    place = setting.send("added", {"n": 7}, partition=4)
    assert setting.projector.get("added", waitFor=place, timeout="50s").json() == {"n": 7, "total": 7}


def test_a_stopping_replica_ends_its_waits_with_503(setting, module_lab):
    leaving = setting.replicas[0]

    def reads():
        return module_lab.redis.info("commandstats")["cmdstat_hmget"]["calls"]

    with ThreadPoolExecutor(1) as pool:
        before = reads()
        waiting = pool.submit(leaving.http.get, "/rows", params={"waitFor": f"{setting.idle}:0:5", "timeout": "5m"})
        until(lambda: reads() > before + 120)
        leaving.process.terminate()
        response = waiting.result(15)
    assert (response.status_code, response.json()["reason"], response.headers["retry-after"]) == (503, "Stopping", "1")
    leaving.stop()
