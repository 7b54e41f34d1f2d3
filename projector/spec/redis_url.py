"""The three kinds of Redis URL: standalone, Sentinel and Cluster."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote

_URL = re.compile(
    r"(?P<scheme>rediss?)(?:\+(?P<kind>sentinel|cluster))?://(?:(?P<user>[^:@/]*)(?::(?P<password>.*))?@)?"
    r"(?P<nodes>[^/?#@]+)(?:/(?P<path>[^?#@]*))?"
)
_NODE = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True)
class RedisUrl:
    kind: Literal["standalone", "sentinel", "cluster"]
    nodes: tuple[tuple[str, int], ...]
    tls: bool
    master: str
    database: int
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @property
    def address(self) -> str:
        """Says which Redis this is, without credentials."""
        nodes = ",".join(sorted(f"{host}:{port}" for host, port in self.nodes))
        return "/".join(part for part in (nodes, self.master, str(self.database or "")) if part)


def parse_redis_url(text: str) -> RedisUrl:
    """Raises ValueError, with a message that does not quote the URL."""
    url = _URL.fullmatch(text.strip())
    if not url:
        raise ValueError("expected redis://, redis+sentinel:// or redis+cluster:// (rediss for TLS), with no ?query")
    kind: Literal["standalone", "sentinel", "cluster"] = url["kind"] or "standalone"  # type: ignore[assignment]
    nodes = []
    for part in url["nodes"].split(","):
        node = _NODE.fullmatch(part.strip())
        if not node or not 0 < int(node["port"] or 1) <= 65535:
            raise ValueError("expected host or host:port after the //")
        nodes.append((node["host"] or node["ipv6"], int(node["port"] or (26379 if kind == "sentinel" else 6379))))
    if kind == "standalone" and len(nodes) > 1:
        raise ValueError("several hosts need redis+sentinel:// or redis+cluster://")
    master, database = "", (url["path"] or "").rstrip("/")
    if kind == "sentinel":
        master, _, database = database.partition("/")
        if not master:
            raise ValueError("a Sentinel URL needs the master's name: redis+sentinel://host:26379/mymaster")
    if not re.fullmatch("0?" if kind == "cluster" else "[0-9]{0,5}", database):
        raise ValueError("the path must be a database number, and a cluster has only database 0")
    # As for redis-cli, a single word before the @ is a password.
    user, password = ("", url["user"]) if url["password"] is None else (url["user"], url["password"])
    return RedisUrl(
        kind=kind,
        nodes=tuple(nodes),
        tls=url["scheme"] == "rediss",
        master=unquote(master),
        database=int(database or 0),
        username=unquote(user) or None,
        password=unquote(password or "") or None,
    )
