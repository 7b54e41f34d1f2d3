"""How a worker leaves its consumer group."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from projector.engine.kafka.clients import Clients
from projector.engine.runtime import group_membership
from projector.secrets import Secrets
from projector.spec.connections import Kafka
from tests.support.waiting import until, until_equal


class WatchedClients(Clients):
    """Notes what the client still has of its membership when it is about to be closed."""

    @contextmanager
    def consumer(self, *arguments):
        with super().consumer(*arguments) as self.open:
            yield self.open
            self.at_close = self.open.assignment(), self.open.memberid() or None


def two_clients(kafka, group):
    spec = Kafka.model_validate({"bootstrapServers": kafka.address})
    return [WatchedClients(spec, Secrets(Path(), Path()), group) for _ in range(2)]


def member_of(clients, group, topic):
    return group_membership.join(clients, group, [topic], None, lambda _: {})


def poll_until(member, clients, partitions):
    until(lambda: member.poll(0) or len(clients.open.assignment()) == partitions)


@pytest.mark.parametrize("rebalancing", [False, True])
def test_a_member_has_left_before_its_consumer_is_closed(lab, kafka, monkeypatch, rebalancing):
    """Closing with partitions to revoke can freeze the process if a rebalance has just revoked others."""
    monkeypatch.setattr(group_membership, "_LEAVE_SECONDS", 90)
    topic, group = lab.topic(partitions=4), lab.namespace
    leaving, successor = two_clients(kafka, group)

    def take_over():
        with member_of(successor, group, topic) as second:
            poll_until(second, successor, 4)

    with ThreadPoolExecutor() as pool:
        with member_of(leaving, group, topic) as first:
            poll_until(first, leaving, 4)
            if rebalancing:
                taken_over = pool.submit(take_over)
                poll_until(first, leaving, 2)
        assert leaving.at_close == ([], None)
        if rebalancing:
            taken_over.result()
    until_equal(lambda: kafka.members(group), [])
