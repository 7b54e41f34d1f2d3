"""`projector run`: worker processes for each projection, and one that answers queries for all."""

import fcntl
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from projector.cli import logs
from projector.cli.failure import Failure
from projector.cli.processes import worker_processes
from projector.cli.progress import show_progress
from projector.cli.supervisor import Supervisor
from projector.engine import workers
from projector.engine.kafka.sampling import newest_records
from projector.engine.kafka.schema_registry import open_registry
from projector.engine.runtime.context import Projection
from projector.engine.status.monitor import Monitor
from projector.language.program import compile_program
from projector.problems import RetriableError
from projector.sandbox.kvrocks import Kvrocks
from projector.sandbox.programs import SandboxError
from projector.sandbox.redis import Server
from projector.secrets import Secrets
from projector.spec.connections import Redis
from projector.spec.resource import EventProjection
from projector.spec.warning import ProjectionWarning
from projector.store.redis.connection import RedisTarget

log = logging.getLogger(__name__)


def open_projection(resource: EventProjection, secrets: Secrets, redis: Redis, standby: bool = False) -> Projection:
    registry = open_registry(
        resource.spec, secrets, lambda topic: newest_records(projection.clients, projection.admin, topic)
    )
    program = compile_program(resource.spec, registry)
    projection: Projection = Projection(resource, program, secrets, RedisTarget(redis, secrets), standby)
    return projection


def run(
    resources: Sequence[EventProjection],
    warnings: Mapping[str, Sequence[ProjectionWarning]],
    host: str,
    port: int,
    mounted: Path,
    standby: bool,
    status_port: int | None = None,
    storage: Path | None = None,
    cores: int | None = None,
) -> int:
    """`warnings` are those that were found offline, by the projection's name."""
    logs.configure()
    if len({resource.spec.http.tls for resource in resources}) > 1:
        raise Failure("spec.http.tls: projections that share a port must agree on it")
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        status_listener = None if status_port is None else stack.enter_context(_listen(host, status_port))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="projector-")))
        secrets, own_server = Secrets(mounted, scratch), None
        projections: dict[str, Projection] = {}
        for resource in resources:
            if storage or not (redis := resource.spec.redis):
                own_server = own_server or _start_store(stack, scratch, storage)
                redis = Redis.model_validate({"url": own_server.url})
            projections[resource.name] = open_projection(resource, secrets, redis, standby)
            for warning in warnings[resource.name]:
                log.warning("%s", warning, extra={"projection": resource.name, "reason": warning.reason})
        programs, reports = _worker_programs(projections, cores or _available_cores(), scratch)
        monitors = [Monitor(projection, reports[name], warnings[name]) for name, projection in projections.items()]
        programs["http"] = partial(_serve, monitors, listener, status_listener)
        _check_http_secrets(resources, secrets)
        scheme, (address, port, *_) = "https" if resources[0].spec.http.tls else "http", listener.getsockname()
        url = f"{scheme}://{f'[{address}]' if ':' in address else address}:{port}"
        log.info("Serving %s at %s", ", ".join(resource.name for resource in resources), url, extra={"url": url})
        if status_listener:
            log.info("Serving the status alone on port %d", status_listener.getsockname()[1])
        Supervisor(programs).run(_Rotation(secrets).happened, partial(_keep_running, own_server))
    return 0


def _listen(host: str, port: int) -> socket.socket:
    """`::` is every address of both families, or of IPv4 alone where the kernel has no IPv6."""
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        raise Failure(f"Cannot serve on {host}:{port}: {error.strerror}. Choose another --host or --port.") from None


def _start_store(stack: ExitStack, scratch: Path, storage: Path | None) -> Server:
    try:
        if storage:
            _lock(stack, storage)
        server = stack.enter_context(Kvrocks(storage) if storage else Server(scratch / "redis"))
    except SandboxError as error:
        raise Failure(str(error)) from None
    if storage:
        log.info("Kvrocks keeps the rows in %s, and runs at %s for as long as this process", storage, server.url)
    else:
        log.info("No Redis was named, so one runs at %s for as long as this process", server.url)
    return server


def _keep_running(server: Server | None) -> None:
    if server is None:
        return
    try:
        server.daemon.check()
    except SandboxError as ended:
        log.error("%s\nStarting it again", ended)
        server.stop()
        try:
            server.start()
        except SandboxError as error:
            raise Failure(str(error)) from None


def _lock(stack: ExitStack, storage: Path) -> None:
    """Kvrocks would refuse a second server too, but only after this one had replaced the first one's settings."""
    try:
        storage.mkdir(parents=True, exist_ok=True)
        fcntl.flock(stack.enter_context((storage / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Failure(f"--storage {storage}: another projector uses it. Name its Kvrocks with --redis.") from None
    except OSError as error:
        raise Failure(f"--storage {storage}: {error.strerror}") from None


def _check_http_secrets(resources: Sequence[EventProjection], secrets: Secrets) -> None:
    """Without these there is no endpoint at which to report that they are missing."""
    try:
        for http in (resource.spec.http for resource in resources):
            for secret in filter(None, [http.bearer_token, *((http.tls.cert, http.tls.key) if http.tls else ())]):
                secrets.text(secret)
    except RetriableError as trouble:
        raise Failure(str(trouble)) from None


class _Rotation:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._seen = secrets, secrets.fingerprint()

    def happened(self) -> bool:
        try:
            before, self._seen = self._seen, self._secrets.fingerprint()
        except OSError:
            return False  # It is being replaced just now.
        if before != self._seen:
            log.info("A Secret has changed; connecting afresh")
        return before != self._seen


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _worker_programs(
    projections: Mapping[str, Projection], cores: int, scratch: Path
) -> tuple[dict[str, Callable[[], None]], dict[str, list[Path]]]:
    """What each worker process runs, by its name; and the files in which each projection's workers report."""
    programs: dict[str, Callable[[], None]] = {}
    reports: dict[str, list[Path]] = {name: [] for name in projections}
    for process in worker_processes({name: workers.roles(one) for name, one in projections.items()}, cores):
        own = [workers.Worker(projections[name], role, scratch / f"{name}.{role}.json") for name, role in process]
        programs[f"{', '.join(name for name, _ in process)} {own[0].role}"] = partial(workers.work, own)
        for worker in own:
            reports[worker.projection.name].append(worker.report)
    return programs, reports


def _serve(monitors: Sequence[Monitor], listener: socket.socket, status_listener: socket.socket | None) -> None:
    from projector.api.server.serve import serve

    if sys.stderr.isatty():
        show_progress(monitors)
    serve(monitors, listener, status_listener)
