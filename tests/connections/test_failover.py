"""Servers fail over while a producer writes. Totals stay exact, and nobody helps."""

from contextlib import ExitStack

from redis.crc import key_slot

from projector.sandbox.kafka import Broker
from projector.sandbox.process import LOOPBACK
from projector.sandbox.redis import Server
from tests.connections.redises import PASSWORD, USER, Node, connection, form_cluster, owner, sentinel
from tests.connections.using import COUNT, Feeder, check_every_query, command, plans, repeating
from tests.support.kafka import Kafka
from tests.support.projector import Lab, names_of
from tests.support.waiting import until, until_equal


def counting(lab, feeder, **spec):
    return lab.write(sources=[{"topic": feeder.topic, "fields": COUNT}], indexes=[{"path": "value.n"}], **spec)


def test_sentinel_with_a_master_that_is_cut_off_and_one_that_dies(lab, kafka, certificates):
    feeder = Feeder(kafka, lab.topic())
    with ExitStack() as stack:
        nodes = [stack.enter_context(Node(lab.directory / f"node{n}", certificates)) for n in range(3)]
        for node in nodes:
            node.allow("allchannels +@all", "watcher")
        for node in nodes[1:]:
            node.admin.replicaof(LOOPBACK, nodes[0].tls_port)
        until(lambda: all(node.is_in_step() for node in nodes[1:]))
        address, watcher = stack.enter_context(sentinel(lab.directory / "sentinel", certificates, nodes[0]))
        asker = {"sentinelUsername": {"value": "asker"}, "sentinelPassword": {"value": PASSWORD}}
        file = counting(lab, feeder, redis=connection(f"rediss+sentinel://{address}/main/2", certificates, **asker))
        rules = plans(file)[0]["redisAcl"]
        for node in nodes:
            node.allow(rules)

        def master():
            port = int(watcher.sentinel_master("main")["port"])
            return next(node for node in nodes if node.tls_port == port)

        feeder.send()
        projector = lab.start(file).settle()
        with repeating(feeder.send):
            feeder.wait_for_progress(projector)
            # The Sentinel loses this master, and so cannot tell it to step down. The projector still reaches it.
            first = master()
            first.do("ACL", "SETUSER", "watcher", "-@all")
            until(lambda: master() is not first)
            until(lambda: USER not in first.users())
            feeder.wait_for_progress(projector)
            assert first.admin.role()[0] == "master"

            second = master()
            second.admin.script_flush()
            feeder.wait_for_progress(projector)
            second.stop()
            feeder.wait_for_progress(projector)
        check_every_query(projector, feeder)
        assert master() not in (first, second)
        assert master().refusals() == []


def test_cluster_with_a_slot_that_moves_and_a_master_that_dies(lab, kafka, certificates):
    feeder = Feeder(kafka, lab.topic())
    with ExitStack() as stack:
        nodes = [stack.enter_context(Node(lab.directory / f"node{n}", certificates, cluster=True)) for n in range(4)]
        *masters, replica = nodes
        # The only node that the URL names is the one that will die.
        file = counting(lab, feeder, redis=connection(f"rediss+cluster://{nodes[0].address}", certificates), shards=6)
        slots = [key_slot(names_of(file).keyspace(6).rows(shard).encode()) for shard in range(6)]
        form_cluster(masters, replica, slots[0])
        rules = plans(file)[0]["redisAcl"]
        for node in nodes:
            node.allow(rules)
        feeder.send()
        projector = lab.start(file).settle()
        check_every_query(projector, feeder)

        with repeating(feeder.send):
            for node in nodes:
                node.admin.script_flush()
            feeder.wait_for_progress(projector)

            slot, number = slots[1], owner(slots[1], slots[0])
            old, new = masters[number], masters[1 if number != 1 else 2]
            old_id, new_id = old.do("CLUSTER", "MYID"), new.do("CLUSTER", "MYID")
            new.do("CLUSTER", "SETSLOT", slot, "IMPORTING", old_id)
            old.do("CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
            keys = old.do("CLUSTER", "GETKEYSINSLOT", slot, 10)
            old.do("MIGRATE", LOOPBACK, new.tls_port, "", 0, 30_000, "KEYS", *keys)
            feeder.wait_for_progress(projector)
            for node in (new, old):
                node.do("CLUSTER", "SETSLOT", slot, "NODE", new_id)
            feeder.wait_for_progress(projector)
            assert {"asking", "cluster|slots", "command"} <= set().union(*(node.commands() for node in nodes))
            assert nodes[0].refusals() == []

            nodes[0].stop()
            feeder.wait_for_progress(projector)
        check_every_query(projector, feeder)
        assert replica.admin.role()[0] == "master"
        projector.stop()
        file.write_text(file.read_text().replace(nodes[0].address, replica.address))
        command("purge", file)
        assert [(node.admin.dbsize(), node.refusals()) for node in nodes[1:]] == [(0, [])] * 3


def test_three_brokers_with_one_killed(tmp_path):
    replicated = {
        "default.replication.factor": "3",
        "min.insync.replicas": "2",
        "offsets.topic.replication.factor": "3",
        "offsets.topic.num.partitions": "3",
        "transaction.state.log.replication.factor": "3",
        "transaction.state.log.min.isr": "2",
        "transaction.state.log.num.partitions": "3",
    }
    brokers = [Broker(tmp_path / f"kafka{n}", settings=replicated | {"node.id": str(n)}) for n in range(3)]
    voters = [broker.settings["controller.quorum.voters"].partition("@")[2] for broker in brokers]
    with ExitStack() as stack:
        for broker in brokers:
            broker.settings["controller.quorum.voters"] = ",".join(f"{n}@{voter}" for n, voter in enumerate(voters))
            broker.launch()
            stack.callback(broker.stop)
        for broker in brokers:
            broker.wait()
        kafka = Kafka(",".join(broker.address for broker in brokers))
        lab = stack.enter_context(Lab(kafka, stack.enter_context(Server(tmp_path / "redis")), tmp_path))
        feeder, copies = Feeder(kafka, lab.topic()), lab.topic("copies")
        # Each broker leads a partition of the source, the shuffle and the changelog.
        file = lab.write(
            sources=[{"topic": feeder.topic, "fields": COUNT, "forward": [{"topic": copies}]}],
            indexes=[{"path": "value.n"}],
            shards=3,
        )
        feeder.send()
        projector = lab.start(file).settle()
        with repeating(feeder.send, 0.1):
            feeder.wait_for_progress(projector)
            brokers[0].stop()
            feeder.wait_for_progress(projector)
        lab.redis.flushall()
        check_every_query(projector, feeder)
        projector.settle()
        until_equal(lambda: len(kafka.read(copies)), feeder.counts.total())
        assert "Changelog" not in projector.log.read_text()
