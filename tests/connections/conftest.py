import pytest

from projector.sandbox.redis import Server
from tests.connections.brokers import secured_kafka
from tests.connections.certificates import Certificates
from tests.support.projector import Lab


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def secured(tmp_path_factory, certificates):
    with secured_kafka(tmp_path_factory.mktemp("secured"), certificates) as kafka:
        yield kafka


@pytest.fixture
def secured_lab(secured, tmp_path):
    with Server(tmp_path / "redis") as server, Lab(secured, server, tmp_path) as lab:
        yield lab
