"""Mounted Secrets change under a running projector."""

from collections import Counter
from itertools import pairwise

import httpx

from tests.connections.brokers import PASSWORD
from tests.connections.redises import Node
from tests.connections.using import COUNT, Feeder, mount, plans, ref, repeating
from tests.support.waiting import until_equal


def test_new_credentials_are_taken_up_and_no_query_fails(secured_lab, secured, certificates):
    lab, feeder = secured_lab, Feeder(secured, secured_lab.topic())
    mounted, users = lab.directory / "secrets" / "login", [f"{lab.namespace}-{number}" for number in range(3)]
    login = {"username": ref("login", "user"), "password": ref("login", "password")}
    with Node(lab.directory / "node", certificates) as node:
        tls = {name: ref("login", name) for name in certificates.mutual}
        pems = {name: secret["value"] for name, secret in certificates.mutual.items()}
        sasl = {"mechanism": "SCRAM-SHA-512", **login}
        file = lab.write(
            kafka={"bootstrapServers": secured.listeners["SASL"], "tls": {"ca": tls["ca"]}, "sasl": sasl},
            redis={"url": f"rediss://{node.address}", "tls": tls, **login},
            sources=[{"topic": feeder.topic, "fields": COUNT}],
        )
        [plan] = plans(file)
        for user in users:
            secured.add_user(user, PASSWORD + user)
            secured.grant(user, plan["acls"])
            node.allow(plan["redisAcl"], user, PASSWORD + user)

        feeder.send()
        projector = lab.start(file, options=["--secrets", mounted.parent])
        projector.problem("SecretMissing")
        mount(mounted, user=users[0], password=PASSWORD + users[0], **pems)
        projector.settle()

        answers = Counter()

        def ask(client):
            try:
                answers[client.get("/rows/k19").status_code] += 1
            except httpx.TransportError as error:
                answers[repr(error)] += 1

        with (
            httpx.Client(base_url=projector.url, timeout=60, trust_env=False) as kept_alive,
            httpx.Client(base_url=projector.url, timeout=60, trust_env=False, headers={"connection": "close"}) as brief,
            repeating(feeder.send, 0.1),
            repeating(lambda: ask(kept_alive), 0),
            repeating(lambda: ask(brief), 0),
        ):
            for old, new in pairwise(users):
                mount(mounted, user=new, password=f"{PASSWORD}{new}\n", **pems)
                until_equal(lambda: node.users() - {"default"}, {new})
                node.do("ACL", "DELUSER", old)
                secured.revoke(old)
                feeder.wait_for_progress(projector)
        assert list(answers) == [200]
        until_equal(projector.rows, feeder.rows)
        assert PASSWORD not in projector.log.read_text()
