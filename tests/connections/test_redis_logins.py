"""A standalone Redis with mutual TLS and ACL users."""

from urllib.parse import quote

import pytest

from tests.connections.redises import PASSWORD, USER, Node, connection, sentinel
from tests.connections.using import COUNT, Feeder, check_every_query, command, expect_problems, plans, ref
from tests.support.waiting import until, until_equal

FOR_CLUSTERS = {"asking", "cluster|slots", "command"}


@pytest.fixture
def node(tmp_path, certificates):
    with Node(tmp_path / "node", certificates) as node:
        yield node


def test_the_planned_acl_is_all_that_is_used_and_no_more(lab, kafka, node, certificates):
    feeder = Feeder(kafka, lab.topic())
    url = f"rediss://{USER}:{quote(PASSWORD, safe='')}@{node.address}/3"
    file = lab.write(
        redis={"url": url, "tls": certificates.mutual},
        sources=[{"topic": feeder.topic, "fields": COUNT}],
        indexes=[{"path": "value.n"}],
        outputs=[{"topic": lab.topic("totals")}],
    )
    rules = plans(file)[0]["redisAcl"]
    node.allow(rules)
    feeder.send()
    projector = lab.start(file).settle()
    kafka.send(feeder.topic, "k00", None)
    del feeder.counts["k00"]
    check_every_query(projector, feeder)

    node.admin.flushall()
    node.admin.script_flush()
    feeder.send()
    check_every_query(projector, feeder)
    projector.stop()

    granted = {rule[1:] for rule in rules.split() if rule.startswith("+")}
    assert granted - node.commands() == FOR_CLUSTERS
    assert set(node.admin.info("keyspace")) == {"db3"}
    command("purge", file)
    assert node.admin.info("keyspace") == {}
    assert node.refusals() == []


def test_each_way_of_being_shut_out_has_its_reason(lab, kafka, node, certificates):
    topic, wrong, tls = lab.topic(), "tr0ub4dor", certificates.mutual
    kafka.send(topic, "a-private-key", {})
    node.allow("~* +@all")
    node.allow("~* +@all -zadd", "no-command")
    node.allow("~other:* +@all", "no-key")
    with sentinel(lab.directory / "sentinel", certificates, node) as (address, _):
        ways = {
            "password": {"password": {"value": wrong}},
            "ca": {"tls": tls | {"ca": {"value": certificates.other_ca.cert}}},
            "pem": {"tls": tls | {"key": {"value": wrong}}},
            "secret": {"tls": tls | {"cert": ref("gone", "tls.crt")}},
            "command": {"username": {"value": "no-command"}},
            "key": {"username": {"value": "no-key"}},
            "kind": {"url": f"rediss+cluster://{node.address}"},
            "master": {"url": f"rediss+sentinel://{address}/other"},
            "sentinel": {
                "url": f"rediss+sentinel://{address}/main",
                "sentinelUsername": {"value": "asker"},
                "sentinelPassword": {"value": wrong},
            },
        }
        usual = connection(f"rediss://{node.address}", certificates)
        files = [lab.write(name, redis=usual | way, sources=[{"topic": topic}], shards=1) for name, way in ways.items()]
        projector = lab.start(*files, options=["--secrets", lab.directory / "secrets"])
        expected = {
            "password": ("RedisAuthenticationFailed", "spec.redis"),
            "ca": ("RedisTlsFailed", "certificate verify failed"),
            "pem": ("InvalidCertificate", "spec.redis.tls.cert"),
            "secret": ("SecretMissing", "key tls.crt of Secret gone"),
            "command": ("RedisNotAuthorized", "the command zadd"),
            "key": ("RedisNotAuthorized", "a key"),
            "kind": ("RedisUnavailable", "redis+cluster://"),
            "master": ("RedisUnreachable", "the master's name"),
            "sentinel": ("RedisAuthenticationFailed", "sentinelPassword"),
        }
        expect_problems(projector, expected, hidden=[wrong, PASSWORD, "a-private-key"])
        assert {name: projector.row("a-private-key", name) for name in ways} == dict.fromkeys(ways, 503)

    node.allow("+zadd", "no-command")
    until_equal(lambda: projector.row("a-private-key", "command"), {})


def test_a_master_that_became_a_replica_is_let_go(lab, kafka, node):
    """Where a name or a proxy leads to the new master, only a new connection gets there."""
    feeder = Feeder(kafka, lab.topic())
    projector = lab.run(sources=[{"topic": feeder.topic, "fields": COUNT}])
    connections = lab.redis.info("stats")["total_connections_received"]
    lab.redis.replicaof("127.0.0.1", node.port)
    feeder.send()
    assert "writable master" in projector.problem("RedisUnavailable")["message"]
    until(lambda: lab.redis.info("stats")["total_connections_received"] > connections + 10)
    lab.redis.replicaof("NO", "ONE")
    until_equal(projector.rows, feeder.rows)
