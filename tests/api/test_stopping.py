import json
import os
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.faults.rig import logged

PATHS = ["/rows/a", "/rows", "/rows?key=a", "/rows/a?fresh=true", "/rows?watch=true", "/-/status"]


def test_requests_that_wait_for_a_silent_redis_end_with_503_when_the_replica_stops(lab):
    projector = lab.run(sources=[{"topic": lab.topic()}])
    with ExitStack() as stack:
        connections = [
            stack.enter_context(closing(HTTPConnection(urlsplit(projector.url).netloc, timeout=30))) for _ in PATHS
        ]
        os.kill(lab.server.daemon.pid, signal.SIGSTOP)
        stack.callback(os.kill, lab.server.daemon.pid, signal.SIGCONT)
        for connection, path in zip(connections, PATHS, strict=True):
            connection.request("GET", path)
        projector.http.get("/-/healthy")  # By its answer, the requests before it have been read.
        projector.stop()
        responses = [connection.getresponse() for connection in connections]
        assert [response.status for response in responses] == [503, 503, 503, 503, 503, 200]
        *problems, status = map(json.load, responses)

    assert list(status["projections"]) == ["rows"]
    assert {problem["reason"] for problem in problems} <= {"Stopping", "RedisUnreachable"}
    assert logged([projector], "error") == []
