import re
import shutil
import sys

import pytest

from tests.cluster.control_plane import ControlPlane
from tests.operator.running import Operator, install_chart


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """A real API server with the chart installed. No controller runs, so no pod does."""
    if sys.platform != "linux" or not shutil.which("openssl"):
        pytest.skip("a local kube-apiserver needs Linux and openssl")
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        install_chart(plane)
        yield plane


@pytest.fixture
def kube(plane, request):
    return plane.kube.new_namespace(re.sub("[^a-z0-9]+", "-", request.node.name.lower())[5:65].strip("-"))


@pytest.fixture(scope="module")
def operator(plane):
    with Operator(plane, "--cleanup-seconds=8") as operator:
        yield operator
