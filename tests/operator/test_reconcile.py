"""The operator against a real API server. What needs running pods is in tests/cluster."""

import base64
import json
import shlex
import subprocess

import pytest

from tests.cluster.tools import ROOT, CommandFailed, condition, eventually, projection
from tests.operator.running import ACCOUNT, mark_as_serving, pod_file

pytestmark = pytest.mark.usefixtures("operator")
PROJECTOR = "eventprojection.dev/component=projector"


def started(kube, resource):
    kube.apply(resource)
    return kube.wait_for(resource["metadata"]["name"], "Reconciling", "Starting")


def deployment(kube):
    (only,) = kube.items("deploy", PROJECTOR)
    return only


def test_a_projection_gets_its_children(kube):
    resource = started(kube, projection("orders"))
    children = kube.children("orders")
    assert sorted(child["kind"] for child in children) == [
        *("ConfigMap", "Deployment", "Deployment", "NetworkPolicy", "PodDisruptionBudget", "Secret"),
        *("Service", "Service"),
    ]
    assert {child["metadata"]["ownerReferences"][0]["uid"] for child in children} == {resource["metadata"]["uid"]}
    assert "finalizers" not in resource["metadata"]
    assert resource["status"]["url"] == f"http://orders.{kube.namespace}.svc"
    assert condition(resource, "Ready")["status"] == "False"

    service = kube.get("svc", "orders")["spec"]
    assert service["ports"][0]["port"] == 80
    assert service["selector"] == deployment(kube)["spec"]["selector"]["matchLabels"]
    (secret,) = kube.children("orders", "secret")
    assert pod_file(kube, "orders")["spec"]["redis"]["password"]["secretKeyRef"]["name"] == secret["metadata"]["name"]
    password = base64.b64decode(secret["data"]["password"]).decode()
    assert len(password) == 48
    assert password not in json.dumps([resource, children, kube.events("orders")])


def test_the_longest_name_and_revision_work(kube):
    started(kube, projection("x" * 63, revision="r" * 32))
    assert len(kube.children("x" * 63)) == 8


def test_drift_is_repaired(kube):
    started(kube, projection("orders"))
    name, selector = deployment(kube)["metadata"]["name"], kube.get("svc", "orders")["spec"]["selector"]
    kube("set", "image", f"deploy/{name}", "projector=other:1")
    kube("scale", f"deploy/{name}", "--replicas=5")
    kube.patch("svc", "orders", {"spec": {"selector": {"extra": "label"}}})
    kube("delete", "cm,pdb,netpol", "--selector=eventprojection.dev/projection")

    def repaired():
        spec = deployment(kube)["spec"]
        assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (1, "eventprojection:1")
        assert kube.get("svc", "orders")["spec"]["selector"] == selector
        return len(kube.children("orders")) == 8

    eventually(repaired)
    kube("label", "svc", "orders", "eventprojection.dev/projection-")
    eventually(lambda: len(kube.children("orders")) == 8)


def test_scaling_restarts_no_pod_and_a_removed_wish_is_removed(kube):
    started(kube, projection("orders", podTemplate={"nodeSelector": {"disk": "ssd"}}))
    template = deployment(kube)["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"disk": "ssd"}
    kube("scale", "evp/orders", "--replicas=3")
    eventually(lambda: deployment(kube)["spec"]["replicas"] == 3)
    assert deployment(kube)["spec"]["template"] == template

    kube.patch("evp", "orders", {"spec": {"podTemplate": None}})
    eventually(lambda: "nodeSelector" not in deployment(kube)["spec"]["template"]["spec"])


def test_restarting_the_projectors_by_an_annotation_leaves_redis_alone(kube):
    started(kube, projection("orders"))
    before = kube.items("deploy", "eventprojection.dev/component=redis")
    started(kube, projection("orders", podTemplate={"annotations": {"restart": "1"}}))
    assert deployment(kube)["spec"]["template"]["metadata"]["annotations"]["restart"] == "1"
    assert kube.items("deploy", "eventprojection.dev/component=redis") == before


def test_a_service_of_someone_else_is_never_taken_over(kube):
    kube("create", "service", "clusterip", "orders", "--tcp=1234")
    kube("label", "svc", "orders", "eventprojection.dev/projection=orders")
    theirs = kube.get("svc", "orders")
    kube.apply(projection("orders"))
    stalled = kube.wait_for("orders", "Stalled", "NameTaken")
    assert condition(stalled, "Stalled")["message"] == (
        "Service orders exists and does not belong to this projection. Give the projection another name."
    )
    assert "url" not in stalled["status"]
    assert kube.children("orders") == [theirs]

    kube("delete", "svc", "orders")
    kube.wait_for("orders", "Reconciling", "Starting")
    assert kube.get("svc", "orders")["spec"]["ports"][0]["port"] == 80


def test_an_invalid_spec_stalls_with_the_path_and_changes_nothing(kube):
    started(kube, projection("orders"))
    before = kube.children("orders")
    kube.apply(projection("orders", sources=[{"topic": "orders", "key": "value.id +"}]))
    resource = kube.wait_for("orders", "Stalled", "InvalidSpec")
    assert condition(resource, "Stalled")["message"].startswith("spec.sources[0].key: ")
    assert condition(resource, "Reconciling")["status"] == "False"
    assert kube.children("orders") == before
    eventually(lambda: len(kube.events("orders")) == 2)
    assert [(each["type"], each["reason"]) for each in kube.events("orders")] == [
        ("Normal", "Starting"),
        ("Warning", "InvalidSpec"),
    ]


def test_the_documented_wait_succeeds_only_once_the_spec_is_served(kube):
    lines = (ROOT / "docs/operations.md").read_text().splitlines()
    waits = [line for line in lines if line.lstrip().startswith("kubectl wait evp/orders")]
    script = "\n".join(waits).replace("kubectl", shlex.join(map(str, kube.command()))).replace("=1h", "=60s")

    def status_of_the_wait(**spec):
        kube.apply(projection("orders", **spec))
        return subprocess.run(["sh", "-c", script], capture_output=True).returncode

    assert status_of_the_wait(replicas=0) == 0
    assert status_of_the_wait(replicas=0, sources=[{"topic": "orders", "key": "value.id +"}]) == 1
    assert status_of_the_wait(replicas=0) == 0


def test_a_reverted_rebuild_is_no_takeover(kube):
    kube.apply(projection("orders"))
    mark_as_serving(kube, "orders")
    kube.apply(projection("orders", shards=2))
    kube.wait_for("orders", "Reconciling", "Rebuilding")
    started(kube, projection("orders"))
    eventually(lambda: [each["reason"] for each in kube.events("orders")] == ["Starting", "Rebuilding", "Starting"])


def test_a_hand_set_revision_changes_in_place_or_is_refused(kube):
    def summing(reducer):
        return projection("orders", revision="v1", sources=[{"topic": "orders", "fields": {"total": reducer}}])

    started(kube, summing({"sum": "value.price"}))
    uid = deployment(kube)["metadata"]["uid"]
    started(kube, summing({"sum": "value.price * 2"}))
    assert deployment(kube)["metadata"]["uid"] == uid

    kube.apply(summing({"max": "value.price"}))
    message = condition(kube.wait_for("orders", "Stalled", "InvalidSpec"), "Stalled")["message"]
    assert message.startswith("spec.sources[0].fields.total: cannot change in revision v1")
    assert pod_file(kube, "orders")["spec"]["sources"][0]["fields"] == {"total": {"sum": "value.price * 2"}}


@pytest.mark.parametrize("wishes", [{"affinity": {"nodeAfinity": {}}}, {"labels": {"a": "not valid"}}], ids="ab")
def test_a_pod_template_that_kubernetes_refuses_stalls(kube, wishes):
    kube.apply(projection("orders", podTemplate=wishes))
    message = condition(kube.wait_for("orders", "Stalled", "ManifestRefused"), "Stalled")["message"]
    assert "nodeAfinity" in message or "not valid" in message


def test_a_first_revision_that_never_served_is_simply_replaced(kube):
    first = started(kube, projection("orders"))["status"]["buildingRevision"]
    second = started(kube, projection("orders", shards=2))["status"]["buildingRevision"]
    assert first != second
    eventually(lambda: len(kube.children("orders")) == 8)
    assert deployment(kube)["metadata"]["name"] == f"orders-{second}"
    arguments = deployment(kube)["spec"]["template"]["spec"]["containers"][0]["args"]
    assert "--standby" not in arguments
    assert arguments[arguments.index("--host") + 1] == "::"


def test_a_rebuild_leaves_the_serving_revision_on_its_last_good_spec(kube):
    serving = started(kube, projection("orders"))["status"]["buildingRevision"]
    kube.patch("evp", "orders", {"status": {"servingRevision": serving}}, "--subresource=status")
    template = deployment(kube)["spec"]["template"]

    def running():
        return {each["metadata"]["name"]: each["spec"] for each in kube.items("deploy", PROJECTOR)}

    for shards in (2, 3):
        kube.apply(projection("orders", shards=shards, replicas=2, kafka={"bootstrapServers": "mistyped:9092"}))
        building = kube.wait_for("orders", "Reconciling", "Rebuilding")["status"]["buildingRevision"]
        assert running().keys() == {f"orders-{serving}", f"orders-{building}"}
    assert running()[f"orders-{building}"]["template"]["spec"]["containers"][0]["args"][-1] == "--standby"

    kube("delete", "deploy", f"orders-{serving}")
    restored = eventually(lambda: running().get(f"orders-{serving}"))
    assert (restored["template"], restored["replicas"]) == (template, 2)
    assert kube.get("svc", "orders")["spec"]["selector"]["eventprojection.dev/revision"] == serving


def test_the_default_redis_and_the_old_file_go_only_when_no_pod_can_need_them(kube):
    started(kube, projection("orders"))
    started(kube, projection("orders", redis={"url": "redis://theirs"}))
    assert len(kube.children("orders")) == 9

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    metadata = deployment(kube)["metadata"]
    rolled_out = {"status": counts | {"observedGeneration": metadata["generation"]}}
    kube.patch("deploy", metadata["name"], rolled_out, "--subresource=status")
    left = ["ConfigMap", "Deployment", "PodDisruptionBudget", "Secret", "Service"]
    eventually(lambda: sorted(child["kind"] for child in kube.children("orders")) == left)
    assert pod_file(kube, "orders")["spec"]["redis"] == {"url": "redis://theirs"}


def test_text_stays_text_and_only_named_keys_are_mounted(kube):
    hostile = '"$(HOME) `id` {{ .Values }}\\n---\\n: é"'
    sasl = {
        "mechanism": "PLAIN",
        "username": {"value": hostile},
        "password": {"secretKeyRef": {"name": "kafka.user", "key": "password"}},
    }
    kafka, redis = {"bootstrapServers": "k:1", "sasl": sasl}, {"url": {"secretKeyRef": {"name": "r", "key": "url"}}}
    started(kube, projection("orders", kafka=kafka, redis=redis, computed={"text": hostile}))
    assert pod_file(kube, "orders")["spec"]["computed"] == {"text": hostile}
    assert "HOME" not in json.dumps(deployment(kube))
    assert deployment(kube)["spec"]["template"]["spec"]["volumes"][2]["projected"]["sources"] == [
        {"secret": {"name": "kafka.user", "items": [{"key": "password", "path": "kafka.user/password"}]}},
        {"secret": {"name": "r", "items": [{"key": "url", "path": "r/url"}]}},
    ]
    assert kube.children("orders", "secret,netpol") == []


def test_a_purge_that_never_runs_is_given_up_and_names_what_is_left(kube):
    started(kube, projection("orders", deletionPolicy="Delete"))
    kube("delete", "evp", "orders", "--timeout=120s")
    last = kube.events("orders")[-1]
    assert (last["type"], last["reason"]) == ("Warning", "PurgeIncomplete")
    assert f"start with {kube.namespace}.orders. at kafka:9092" in last["message"]
    assert kube.items("deploy", PROJECTOR) == []
    ours = "--field-selector=involvedObject.kind=EventProjection"
    listed = kube("get", "events", ours, "-ojsonpath={range .items[*]}{.type}/{.reason} {end}").split()
    assert listed == ["Normal/Starting", "Normal/Deleting", "Warning/PurgeIncomplete"]


def test_a_terminating_namespace_is_not_held_up(kube, operator):
    started(kube, projection("orders", deletionPolicy="Delete"))
    kube("delete", "namespace", kube.namespace, "--wait=false")
    kube("delete", "evp", "orders", "--timeout=120s")
    assert f"start with {kube.namespace}.orders. at kafka:9092" in operator.log.read_text()
    assert "No pod can run in a namespace that is being deleted" in operator.log.read_text()


def test_going_back_to_retain_drops_the_finalizer(kube):
    assert started(kube, projection("orders", deletionPolicy="Delete"))["metadata"]["finalizers"]
    assert "finalizers" not in started(kube, projection("orders", deletionPolicy="Retain"))["metadata"]


@pytest.mark.parametrize("verb", ["get", "list", "watch", "patch", "update", "delete"])
def test_the_operator_can_only_create_secrets(plane, verb):
    with pytest.raises(CommandFailed, match="\nno"):
        plane.kube("auth", "can-i", verb, "secrets", f"--as=system:serviceaccount:default:{ACCOUNT}")
