"""What Kafka's errors mean to a user. No I/O."""

from confluent_kafka import KafkaError

from projector.problems import Halted, Trouble

LINK_FAILURES = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError._RESOLVE, KafkaError._TRANSPORT)
"""Reported beside the calls that they make time out; the most telling comes first."""

_SILENCE = {
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._WAIT_COORD,
    KafkaError.REQUEST_TIMED_OUT,
    *LINK_FAILURES,
}
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}


class Again(Exception):
    """Ends a job's attempt with nothing to report: it starts over after this many seconds."""

    def __init__(self, seconds: float = 0) -> None:
        self.seconds = seconds


def explain(error: KafkaError, link: KafkaError | None, servers: str) -> Trouble | Again:
    if error.code() in _FENCED:
        # Long enough to hear from the group if the work has gone to another replica.
        return Again(2)
    if error.code() in _SILENCE:
        error = link or error
    code, said = error.code(), error.str()[:400]
    if code in (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED):
        return Trouble("KafkaAuthenticationFailed", f"Kafka refused the credentials ({said}). Check spec.kafka.sasl.")
    if code == KafkaError._SSL:
        return Trouble("KafkaTlsFailed", f"TLS with Kafka failed ({said}). Check spec.kafka.tls.")
    if code in _SILENCE:
        return Trouble(
            "KafkaUnreachable",
            f"Kafka at {servers} does not answer ({said}). Check the brokers and spec.kafka.",
        )
    if code in _DENIED:
        return Trouble("KafkaNotAuthorized", f"Kafka refused access ({said}). Grant what `projector plan` prints.")
    if code in (KafkaError._INVALID_ARG, KafkaError.INVALID_SESSION_TIMEOUT, KafkaError.INVALID_TRANSACTION_TIMEOUT):
        return Halted("InvalidKafkaSettings", f"Kafka's client cannot use its settings ({said}). Mend spec.kafka.")
    return Trouble("KafkaError", f"Kafka answered {error.name()} ({said}). If this lasts, check the brokers' logs.")
