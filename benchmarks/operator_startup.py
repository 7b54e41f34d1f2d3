"""The time from `kubectl apply` to Ready on a small topic, with real pods and the images already on the node.

python -m benchmarks.operator_startup
"""

import tempfile
import time
from pathlib import Path

from tests.cluster.providers import any_cluster
from tests.cluster.site import Site
from tests.cluster.tools import eventually, projection


def measure(site, name):
    site.call("create_topics", name)
    site.call("produce", name, [(f"key-{n % 100}", {"n": n}) for n in range(1000)])
    began = time.monotonic()
    site.kube.apply(projection(name))
    site.kube("wait", "--for=condition=Ready", f"evp/{name}", "--timeout=300s")
    print(f"{name}: Ready after {time.monotonic() - began:.1f} s with {len(site.rows(name))} rows", flush=True)
    site.kube("delete", "evp", name)
    eventually(lambda: not site.kube.children(name))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        any_cluster(Path(directory)) as (kube, images),
        Site(kube, images) as site,
    ):
        for run in range(3):
            measure(site, f"run-{run + 1}")
