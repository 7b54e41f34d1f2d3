"""One Kafka and one Redis serve all tests. Each test keeps to names of its own."""

import os

import pytest

from projector.sandbox import kafka as sandbox_kafka
from projector.sandbox import redis as sandbox_redis
from tests.support.kafka import Kafka
from tests.support.projector import Lab


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Compacts and aborts abandoned transactions promptly, so that tests can wait for either."""
    settings = {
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
