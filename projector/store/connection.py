"""Clients for standalone Redis, Sentinel and Cluster, and what their failures mean to a user."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.cluster
import redis.asyncio.retry
import redis.cluster
import redis.retry
from redis import exceptions
from redis.backoff import NoBackoff

from projector.problems import Halted, Trouble
from projector.secrets import Secrets
from projector.spec.connections import Redis
from projector.spec.redis_url import RedisUrl, parse_redis_url

TIMEOUT = 3.0
_MAX_CONNECTIONS = 1024

Client = Any
"""Standalone and cluster clients have the same commands but no common type."""


@dataclass(frozen=True)
class RedisTarget:
    spec: Redis
    secrets: Secrets

    @property
    def url(self) -> RedisUrl:
        try:
            return parse_redis_url(self.secrets.text(self.spec.url))
        except ValueError as error:
            raise Halted("InvalidSpec", f"spec.redis.url: {error}") from None

    def connect(self) -> Client:
        """A cluster client connects at once, so call this within `explained`."""
        return self._client(redis, redis.retry.Retry(NoBackoff(), 1))

    def connect_async(self) -> Client:
        return self._client(redis.asyncio, redis.asyncio.retry.Retry(NoBackoff(), 1))

    def _client(self, library: Any, retry: object) -> Client:
        """One retry replaces a connection that died while idle. A repeated write fails its compare-and-set."""
        url, spec = self.url, self.spec
        link = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, "protocol": 2, **self._tls(url)}
        options = link | {
            "username": self.secrets.text(spec.username) if spec.username else url.username,
            "password": self.secrets.text(spec.password) if spec.password else url.password,
            "retry": retry,
            "max_connections": _MAX_CONNECTIONS,
        }
        if url.kind == "cluster":
            nodes = [library.cluster.ClusterNode(host, port) for host, port in url.nodes]
            return library.RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options)
        if url.kind == "sentinel":
            password = self.secrets.text(spec.sentinel_password) if spec.sentinel_password else None
            sentinels = library.Sentinel(url.nodes, sentinel_kwargs=link | {"password": password, "retry": retry})
            return sentinels.master_for(url.master, db=url.database, **options)
        return library.Redis(host=url.nodes[0][0], port=url.nodes[0][1], db=url.database, **options)

    def _tls(self, url: RedisUrl) -> dict[str, Any]:
        tls = self.spec.tls
        if tls is None and not url.tls:
            return {}
        options: dict[str, Any] = {"ssl": True, "ssl_check_hostname": True}
        if tls and tls.ca:
            options["ssl_ca_data"] = self.secrets.text(tls.ca)
        if tls and tls.cert and tls.key:
            options |= {"ssl_certfile": self.secrets.path(tls.cert), "ssl_keyfile": self.secrets.path(tls.key)}
        return options

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the client's errors into Trouble."""
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            raise _explain(error, f"Redis at {self.url.address}") from None


def _explain(error: BaseException, where: str) -> Trouble:
    """A server's own message can quote a command's arguments, which are row data, so only links' errors are quoted."""
    while isinstance(error, exceptions.RedisClusterException) and error.__cause__:
        error = error.__cause__
    text = str(error)
    if isinstance(error, exceptions.AuthenticationError):
        return Trouble("RedisAuthenticationFailed", f"{where} refused the credentials. Check spec.redis.")
    if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in text:
        return Trouble("RedisNotAuthorized", f"{where} refused a command. Grant the ACL that `projector plan` prints.")
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command not allowed" in text:
        return Halted("RedisFull", f"{where} has reached its maxmemory. Give it more memory, or set a ttl.")
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | exceptions.RedisClusterException):
        return Trouble("RedisUnreachable", f"{where} does not answer ({text[:200]}). Check it and spec.redis.")
    kind = text.partition(" ")[0] if text.partition(" ")[0].isupper() else type(error).__name__
    return Trouble("RedisUnavailable", f"{where} refused a command ({kind}). Check that it is a writable master.")
