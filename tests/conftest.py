"""One Kafka serves all of a worker's tests. Each test keeps to names of its own."""

import os
from pathlib import Path

import pytest

from projector.sandbox import kafka as sandbox_kafka
from projector.sandbox import redis as sandbox_redis
from tests.support.kafka import Kafka
from tests.support.projector import Lab

# A test's broker lives too briefly to repay the optimising compiler.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")

_SHARING_SERVERS = ("cluster", "operator", "connections", "postgres")


def _area(item):
    """The folder directly under tests/ that holds the test."""
    return item.path.relative_to(Path(__file__).parent).parts[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share servers go to one worker, and the longest groups start first."""
    for item in items:
        group = _area(item) if _area(item) in _SHARING_SERVERS else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    order = [*_SHARING_SERVERS, "faults", "engine", "api"]
    items.sort(key=lambda item: order.index(_area(item)) if _area(item) in order else len(order))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Compacts and aborts abandoned transactions promptly, so that tests can wait for either.

    It keeps records for ever. Many tests send old timestamps, which Kafka's next retention check would delete.
    """
    settings = {
        "log.retention.ms": "-1",
        "auto.create.topics.enable": "true",
        "log.cleaner.backoff.ms": "200",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    }
    with sandbox_kafka.Broker(tmp_path_factory.mktemp("kafka"), settings=settings) as broker:
        yield Kafka(broker.address)


@pytest.fixture
def lab(kafka, tmp_path):
    """Runs projections on the shared Kafka and on a Redis of this test's own."""
    with sandbox_redis.Server(tmp_path / "redis") as server, Lab(kafka, server, tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(kafka, tmp_path_factory):
    """A lab for tests that share one running projection."""
    directory = tmp_path_factory.mktemp("lab")
    with sandbox_redis.Server(directory / "redis") as server, Lab(kafka, server, directory) as lab:
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skipped test is a failure: {report.longrepr}"
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Lab):
                report.sections += value.logs()
    return report
