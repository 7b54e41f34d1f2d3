"""What each release stored opens whole: its resources, changelogs, control topics and Redis."""

import json
from pathlib import Path

import pytest

from tests.releases import snapshot
from tests.releases.record import NAMESPACE, observe, send, start
from tests.support.waiting import until, until_equal


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("format-*.json")), ids=lambda file: file.stem)
def test_it_goes_on_from_what_a_release_stored(lab, file):
    release, lab.namespace = json.loads(file.read_text()), NAMESPACE
    until(lambda: not any(topic.startswith(NAMESPACE) for topic in lab.kafka.topics()))
    snapshot.put_back(lab, release["stored"])
    projector = start(lab, release["specs"])
    assert observe(lab, projector) == release["before"]
    assert "cmdstat_unlink" not in lab.redis.info("commandstats"), "a shard in Redis was wiped, not opened"

    lab.redis.flushall()
    until_equal(lambda: observe(lab, projector), release["before"])

    send(lab, release["later"])
    until_equal(lambda: observe(lab, projector), release["after"])
