"""Redis URLs as users write them."""

import pytest

from projector.spec.redis_url import parse_redis_url


@pytest.mark.parametrize(
    ("url", "kind", "tls", "address"),
    [
        ("redis://redis", "standalone", False, "redis:6379"),
        ("redis://redis.cache.svc.cluster.local.:6380/", "standalone", False, "redis.cache.svc.cluster.local.:6380"),
        (" rediss://u:p@my_redis/12\n", "standalone", True, "my_redis:6379/12"),
        ("redis://[::1]:7000/0", "standalone", False, "::1:7000"),
        ("redis+sentinel://b,a:5000/mymaster", "sentinel", False, "a:5000,b:26379/mymaster"),
        ("rediss+sentinel://:p@a, b/my%20master/2", "sentinel", True, "a:26379,b:26379/my master/2"),
        ("redis+cluster://a:7000,b:7001", "cluster", False, "a:7000,b:7001"),
        ("rediss+cluster://a/0", "cluster", True, "a:6379"),
    ],
)
def test_where_it_points(url, kind, tls, address):
    parsed = parse_redis_url(url)
    assert (parsed.kind, parsed.tls, parsed.address) == (kind, tls, address)


@pytest.mark.parametrize(
    ("credentials", "username", "password"),
    [
        ("", None, None),
        (":hunter2@", None, "hunter2"),
        ("hunter2@", None, "hunter2"),
        ("app:hunter2@", "app", "hunter2"),
        ("app:@", "app", None),
        ("a%40b:hunter2%2F%25@", "a@b", "hunter2/%"),
        (":hunter2/+=@", None, "hunter2/+="),
        ("app:hunter2@:#?@", "app", "hunter2@:#?"),
    ],
)
def test_credentials(credentials, username, password):
    parsed = parse_redis_url(f"redis://{credentials}host:1/2")
    assert (parsed.username, parsed.password, parsed.address) == (username, password, "host:1/2")
    assert "hunter2" not in repr(parsed)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("host:6379", "expected redis://"),
        ("unix:///run/redis.sock", "expected redis://"),
        ("redis://:hunter2@host?ssl_cert_reqs=none", r"no \?query"),
        ("redis://:hunter2@host:65536", "host:port"),
        ("redis://:hunter2@host:0", "host:port"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://:hunter2@host/cache", "database number"),
        ("redis+sentinel://:hunter2@host", "master's name"),
        ("redis+cluster://:hunter2@host/1", "only database 0"),
    ],
)
def test_a_refusal_does_not_quote_the_url(url, complaint):
    with pytest.raises(ValueError, match=complaint) as refused:
        parse_redis_url(url)
    assert "hunter2" not in str(refused.value)
