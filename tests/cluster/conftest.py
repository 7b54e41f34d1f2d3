from contextlib import suppress

import pytest

from tests.cluster.providers import any_cluster
from tests.cluster.site import Site
from tests.cluster.tools import CommandFailed


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    with any_cluster(tmp_path_factory.mktemp("cluster")) as (kube, images), Site(kube, images) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    with suppress(CommandFailed):
        print(shared_site.describe())  # Shown for a test that failed.
    shared_site.kube("delete", "evp", "--all", "--timeout=300s")
