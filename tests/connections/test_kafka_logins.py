"""Every way into a secured broker, and what is said when it is shut."""

import socket

import pytest

from tests.connections.brokers import PASSWORD, login, token_endpoint
from tests.connections.using import COUNT, expect_problems, ref

WRONG = "tr0ub4dor"


@pytest.fixture(scope="module")
def oauth(certificates):
    with token_endpoint(certificates) as url:
        yield {
            "mechanism": "OAUTHBEARER",
            "tokenUrl": url,
            "tokenCa": certificates.trust["ca"],
            "clientId": {"value": "root"},
            "clientSecret": {"value": PASSWORD},
            "scope": "kafka",
        }


def start(lab, topic, ways):
    files = [
        lab.write(
            name,
            kafka={"bootstrapServers": lab.kafka.listeners[listener], **kafka},
            sources=[{"topic": topic, "fields": COUNT}],
            shards=1,
        )
        for name, (listener, kafka) in ways.items()
    ]
    return lab.start(*files, options=["--secrets", lab.directory / "secrets"])


def test_each_way_in_counts_exactly(secured_lab, secured, certificates, oauth):
    trust, topic = certificates.trust, secured_lab.topic()
    secured.send_all(topic, [("a", {}), ("b", {}), ("a", {})])
    ways = {
        "tls": ("TLS", {"tls": trust}),
        "mutual": ("MUTUAL", {"tls": certificates.mutual}),
        "plain": ("SASL", {"tls": trust, "sasl": login("root", mechanism="PLAIN")}),
        "scram256": ("CLEAR", {"sasl": login("root", mechanism="SCRAM-SHA-256")}),
        "scram512": ("SASL", {"tls": trust, "sasl": login("root")}),
        "oauth": ("SASL", {"tls": trust, "sasl": oauth}),
    }
    projector = start(secured_lab, topic, ways).settle()
    assert {name: projector.rows(name) for name in ways} == {name: {"a": {"n": 2}, "b": {"n": 1}} for name in ways}
    assert PASSWORD not in projector.log.read_text()


def test_each_way_of_being_shut_out_has_its_reason(secured_lab, certificates, oauth):
    trust = certificates.trust
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{deaf.getsockname()[1]}/token"
        ways = {
            "password": ("SASL", {"tls": trust, "sasl": login("root", WRONG)}),
            "ca": ("TLS", {"tls": {"ca": {"value": certificates.other_ca.cert}}}),
            "no-cert": ("MUTUAL", {"tls": trust}),
            "pem": ("TLS", {"tls": {"ca": {"value": WRONG}}}),
            "key": ("MUTUAL", {"tls": certificates.mutual | {"key": {"value": certificates.stranger.key}}}),
            "secret": ("CLEAR", {"sasl": login("root") | {"password": ref("gone", "password")}}),
            "endpoint": ("CLEAR", {"sasl": oauth | {"tokenUrl": dead}}),
            "client": ("CLEAR", {"sasl": oauth | {"clientSecret": {"value": WRONG}}}),
            "no-tls": ("TLS", {}),
            "no-sasl": ("CLEAR", {}),
        }
        projector = start(secured_lab, secured_lab.topic(), ways)
        expected = {
            "password": ("KafkaAuthenticationFailed", "spec.kafka.sasl"),
            "ca": ("KafkaTlsFailed", "certificate verify failed"),
            "no-cert": ("KafkaTlsFailed", "spec.kafka.tls"),
            "pem": ("InvalidCertificate", "spec.kafka.tls.ca"),
            "key": ("InvalidCertificate", "spec.kafka.tls.key"),
            "secret": ("SecretMissing", "key password of Secret gone"),
            "endpoint": ("TokenEndpointFailed", "connect"),
            "client": ("TokenEndpointFailed", "invalid_client"),
            "no-tls": ("KafkaUnreachable", "spec.kafka"),
            "no-sasl": ("KafkaUnreachable", "spec.kafka"),
        }
        expect_problems(projector, expected, hidden=[WRONG, PASSWORD, certificates.stranger.key.splitlines()[2]])
        projector.stop()
