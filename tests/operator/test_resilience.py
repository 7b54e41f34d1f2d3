"""The operator when the API server, or its neighbours, misbehave. Each test runs an operator of its own."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.cluster.tools import eventually, projection
from tests.operator.proxy import SilencingProxy
from tests.operator.running import ACCOUNT, Operator


def has_children(kube, name):
    return eventually(lambda: len(kube.children(name)) == 8)


def test_a_watch_that_stalls_in_silence_is_made_up_for(plane, kube):
    options = (f"--namespace={kube.namespace}", "--resync-seconds=1")
    with SilencingProxy(plane.port) as proxy, Operator(plane, *options, api_port=proxy.port):
        kube.apply(projection("before"))
        has_children(kube, "before")
        eventually(lambda: len(proxy.watches()) >= 8)
        for link in proxy.watches():
            link.silenced = True
        kube("delete", "svc", "before")
        kube.apply(projection("after"))
        has_children(kube, "after")
        has_children(kube, "before")


def test_a_namespace_that_is_forbidden_for_a_while_holds_up_no_other_and_then_recovers(plane, kube):
    closed = plane.kube.new_namespace("closed-for-a-while")
    plane.kube("create", "serviceaccount", "limited")
    bind = ("create", "rolebinding", "operator", f"--clusterrole={ACCOUNT}:default", "--serviceaccount=default:limited")
    kube(*bind)
    closed.apply(projection("late"))
    with Operator(plane, f"--namespace={closed.namespace}", f"--namespace={kube.namespace}", account="limited") as run:
        kube.apply(projection("prompt"))
        has_children(kube, "prompt")
        assert closed.children("late") == []
        assert run.probe("/healthz") == 200
        closed(*bind)
        has_children(closed, "late")
        closed("delete", "svc", "late")
        has_children(closed, "late")


def test_too_many_requests_are_waited_out(plane, kube):
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": ACCOUNT}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    common = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "jail"}}
    level = common | {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    rules = [{"subjects": [subject], "resourceRules": [everything]}]
    flow = {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "jail"}, "rules": rules}
    names = [f"p{number}" for number in range(8)]
    with Operator(plane, f"--namespace={kube.namespace}", "--resync-seconds=1") as operator:
        kube.apply(level, common | {"kind": "FlowSchema", "spec": flow})
        try:
            kube.apply(*map(projection, names))
            eventually(lambda: operator.metric("api_requests_total", lambda labels: labels["code"] == "429") > 3)
        finally:
            kube("delete", "flowschema,prioritylevelconfiguration", "jail")
        for name in names:
            has_children(kube, name)


def test_nothing_is_written_while_idle_and_a_restart_changes_nothing(plane, kube):
    options = (f"--namespace={kube.namespace}", "--resync-seconds=1")
    respelled = {"resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}}}

    def events():
        return kube.events("plain") + kube.events("respelled")

    def everything():
        return kube.items("evp,deploy,svc,cm,pdb,netpol,secret") + events()

    def idle(operator):
        passes = operator.passes()
        eventually(lambda: operator.passes() >= passes + 6)

    with Operator(plane, *options) as operator:
        kube.apply(projection("plain"), projection("respelled", podTemplate=respelled))
        eventually(lambda: len(events()) == 2)
        idle(operator)
        writes, before = operator.writes(), everything()
        idle(operator)
        assert operator.writes() == writes
        assert operator.metric("condition", lambda labels: labels["type"] == "Reconciling") == 2
        assert operator.terminate() == 0
    with Operator(plane, *options) as operator:
        idle(operator)
    assert everything() == before


def test_memory_stays_flat_among_5000_unrelated_secrets_and_config_maps(plane, kube):
    login = json.loads(kube.kubeconfig.read_text())
    client = httpx.Client(
        base_url=f"https://127.0.0.1:{plane.port}/api/v1/namespaces/{kube.namespace}",
        headers={"Authorization": f"Bearer {login['users'][0]['user']['token']}"},
        verify=ssl.create_default_context(cafile=plane.certificate),
        timeout=120,
        trust_env=False,
    )

    def create(number):
        body = {"metadata": {"name": f"other-{number}"}, "data": {"content": "eHh4" * 1000}}
        client.post("/secrets" if number % 2 else "/configmaps", json=body).raise_for_status()

    with client, Operator(plane, f"--namespace={kube.namespace}", "--resync-seconds=2") as operator:
        kube.apply(projection("first"))
        has_children(kube, "first")
        before = operator.megabytes()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(create, range(5000)))
        kube.apply(projection("second"))
        has_children(kube, "second")
        assert operator.megabytes() - before < 5
