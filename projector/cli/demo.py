"""`projector demo`: the example projections on a sandbox, run as a user would run them."""

import http.client
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from importlib.resources import files

from projector.cli.failure import Failure
from projector.cli.sandbox import servers
from projector.sandbox.feed import Feed
from projector.sandbox.process import LOOPBACK, free_ports

_QUERIES = {"sensorreadings": "G-0-15", "badgeins": "DE-1-16"}


def demo(port: int | None) -> int:
    with servers() as (broker, server):
        feed = Feed(broker.address)
        feed.everywhere(rounds=20)
        port = port or _usual_port()
        examples = [str(files("projector.examples") / f"{name}.yaml") for name in _QUERIES]
        options = ["--kafka", broker.address, "--redis", server.url, "--port", str(port)]
        with subprocess.Popen([sys.executable, "-m", "projector", "run", *examples, *options]) as projector:
            try:
                while _get(port, "/-/ready") is None:
                    _pause(projector, 0.1)
                _pause(projector, 0.3)  # Lets the progress line end.
                for name, key in _QUERIES.items():
                    print(f"\n$ curl http://{LOOPBACK}:{port}/{name}/{key}\n{_get(port, f'/{name}/{key}')}")
                print(f"\nEvents keep coming. The console is at http://{LOOPBACK}:{port}/. Ctrl-C stops.", flush=True)
                while True:
                    feed.somewhere()
                    _pause(projector, 0.05)
            finally:
                projector.terminate()
                projector.wait()
    return 0


def _usual_port() -> int:
    with suppress(OSError), socket.create_server((LOOPBACK, 8080)):
        return 8080
    return free_ports(1)[0]


def _pause(projector: subprocess.Popen[bytes], seconds: float) -> None:
    time.sleep(seconds)
    if projector.poll() is not None:
        raise Failure(f"`projector run` ended with status {projector.returncode}.")


def _get(port: int, path: str) -> str | None:
    with suppress(OSError), closing(http.client.HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
    return None
