"""How the operator copes with many projections, against a real API server with no node.

python -m benchmarks.operator_scale [COUNT]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from tests.cluster.control_plane import ControlPlane
from tests.cluster.tools import eventually, projection
from tests.operator.running import Operator, install_chart

IDLE_SECONDS = 130
"""Longer than the period of the operator's listing."""


def main(count):
    with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
        install_chart(plane)
        resources = {"apiVersion": "v1", "kind": "List", "items": [projection(f"p{n}") for n in range(count)]}
        with Operator(plane) as operator:
            began = time.monotonic()
            plane.kube("create", "-f-", input=json.dumps(resources))
            # A projection's condition is counted once its children and its status are written.
            eventually(lambda: operator.metric("condition") == count, timeout=900, interval=2)
            seconds = time.monotonic() - began
            children = plane.kube(
                "get", "deploy,svc,cm,pdb,netpol,secret", "-leventprojection.dev/projection", "-oname"
            )
            print(f"{count} projections got {len(children.split())} children in {seconds:.0f} s")

            writes = operator.writes()
            time.sleep(IDLE_SECONDS)
            print(f"{operator.writes() - writes:.0f} writes in {IDLE_SECONDS} idle seconds")
            print(f"{operator.megabytes('VmHWM'):.0f} MB at the peak")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
