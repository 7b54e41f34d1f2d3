"""The librdkafka settings that a resource may pass through.

They are listed rather than the dangerous ones, because librdkafka has aliases and gains settings with each release:
some load files or code, others would switch off what exactly-once rests on.
"""

import difflib
import re

from projector.spec.base import FieldError

_COMMON = """
    broker.address.family broker.address.ttl client.dns.lookup client.id client.rack connections.max.idle.ms
    enable.metrics.push metadata.max.age.ms reconnect.backoff.max.ms reconnect.backoff.ms retry.backoff.max.ms
    retry.backoff.ms sasl.oauthbearer.extensions socket.connection.setup.timeout.ms socket.keepalive.enable
    socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes socket.timeout.ms ssl.cipher.suites
    ssl.curves.list ssl.endpoint.identification.algorithm ssl.sigalgs.list topic.metadata.refresh.interval.ms
"""
_CONSUMER = """
    check.crcs fetch.error.backoff.ms fetch.max.bytes fetch.message.max.bytes fetch.min.bytes fetch.queue.backoff.ms
    fetch.wait.max.ms heartbeat.interval.ms max.partition.fetch.bytes queued.max.messages.kbytes queued.min.messages
    receive.message.max.bytes session.timeout.ms
"""
_PRODUCER = """
    batch.num.messages batch.size compression.codec compression.level compression.type linger.ms
    queue.buffering.max.ms request.timeout.ms transaction.timeout.ms
"""
_NUMERIC = (".ms", "bytes", ".messages", ".size", ".level", ".ttl")


def _check(settings: dict[str, str], allowed: list[str]) -> dict[str, str]:
    for name, value in settings.items():
        if name not in allowed:
            nearest = difflib.get_close_matches(name, allowed, n=1, cutoff=0.85)
            hint = f"did you mean {nearest[0]}?" if nearest else "it could break a guarantee or load a file"
            raise FieldError(name, f"this setting cannot be passed through; {hint}")
        # librdkafka ignores what follows a number, so it would take `10s` for ten milliseconds.
        if name.endswith(_NUMERIC) and not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", value):
            raise FieldError(name, "expected a plain number, with no unit")
    return settings


def check_consumer(settings: dict[str, str]) -> dict[str, str]:
    return _check(settings, (_COMMON + _CONSUMER).split())


def check_producer(settings: dict[str, str]) -> dict[str, str]:
    return _check(settings, (_COMMON + _PRODUCER).split())
