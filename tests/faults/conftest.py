import pytest

from tests.faults.rig import open_rig, proxied_broker
from tests.faults.tripwire import Tripwire


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    with proxied_broker(tmp_path_factory.mktemp("own-kafka")) as found:
        yield found


@pytest.fixture
def rig(own_broker, tmp_path):
    with open_rig(*own_broker, tmp_path) as rig:
        yield rig


@pytest.fixture
def tripwire(tmp_path):
    return Tripwire(tmp_path)
