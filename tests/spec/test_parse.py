import copy

import pytest
import yaml

from projector.spec.parse import InvalidSpec, parse_resource, parse_yaml
from projector.spec.revision import revision_name

SMALLEST = """\
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata: {name: readings}
spec:
  kafka: {bootstrapServers: "kafka:9092"}
  sources:
    - topic: READINGS
"""


def resource(source=None, name="readings", **spec):
    data = copy.deepcopy(yaml.safe_load(SMALLEST))
    data["metadata"]["name"] = name
    data["spec"]["sources"][0] |= source or {}
    data["spec"] |= spec
    return data


def test_the_smallest_resource_has_the_documented_defaults():
    [parsed] = parse_yaml(SMALLEST)
    spec = parsed.spec
    assert parsed.prefix == "default.readings."
    assert (spec.shards, spec.replicas, spec.commit_interval, spec.on_bad_record) == (8, 1, 100, "DeadLetter")


@pytest.mark.parametrize(
    "content",
    [
        SMALLEST.replace("\n", "\r\n").encode(),
        SMALLEST.encode("utf-8-sig"),
        SMALLEST.encode("utf-16"),
        f"---\n# A comment\n{SMALLEST}  window:\nstatus: {{rows: 1}}\n---\n",
        f"apiVersion: v1\nkind: Secret\nmetadata: {{name: x}}\n---\n{SMALLEST}",
    ],
)
def test_a_file_as_editors_and_kubectl_write_it_means_the_same(content):
    assert [one.spec for one in parse_yaml(content)] == [parse_yaml(SMALLEST)[0].spec]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (resource({"feilds": {}}), "spec.sources[0].feilds: unknown field; did you mean fields?"),
        (resource({"fields": {"n": {"count": None}}}), "spec.sources[0].fields.n: a field takes exactly one of"),
        (resource({"fields": {"n": {"sum": 1}}}), "spec.sources[0].fields.n.sum: expected text; put a number"),
        (resource({"fields": {"n": {"recent": "key"}}}), "spec.sources[0].fields.n.limit: limit is required"),
        (resource({"startFrom": "earliest"}), "spec.sources[0].startFrom: expected Earliest, Latest or an RFC 3339"),
        (resource({"startFrom": "2026-02-30T00:00:00Z"}), "spec.sources[0].startFrom: day"),
        (resource({"topic": "two words"}), "spec.sources[0].topic: expected a topic name"),
        (resource({"forward": [{"topic": "READINGS"}]}), "spec.sources[0].forward[0].topic: this topic is also a"),
        (resource(sources=[{"topic": "a"}, {"topic": "b"}]), "spec.sources[0]: with several sources, each needs"),
        (resource(sources=[{"topic": t, "as": "x"} for t in "ab"]), "spec.sources[1].as: this field already belongs"),
        (resource(ttl=60), "spec.ttl: expected a duration"),
        (resource(shards=0), "spec.shards: expected greater than or equal to 1"),
        (resource(window={"size": "1m", "step": "2m"}), "spec.window.step: step must lie between"),
        (resource(window={"size": "1m"}, ttl="1m", outputs=[{"topic": "x", "emit": "Closed"}]), "spec.ttl: a window"),
        (resource(name="orders.v2"), "metadata.name: expected a Kubernetes name"),
    ],
)
def test_a_mistake_is_named_by_path_and_cause(data, message):
    with pytest.raises(InvalidSpec) as raised:
        parse_resource(data)
    assert str(raised.value).startswith(message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SMALLEST + "  sources: []\n", "line 8, column 3: not valid YAML: sources is given twice"),
        (SMALLEST.replace("  kafka", "\tkafka"), "line 5, column 1: not valid YAML"),
        ("", "no EventProjection in this file"),
        ("[" * 5000, "not valid YAML"),
    ],
)
def test_broken_yaml_is_named_by_its_place(content, message):
    with pytest.raises(InvalidSpec) as raised:
        parse_yaml(content)
    assert str(raised.value).startswith(message)


def test_an_unquoted_time_is_a_time():
    [parsed] = parse_yaml(SMALLEST + "      startFrom: 2023-11-14T22:13:20Z\n")
    assert parsed.spec.sources[0].start_time == 1_700_000_000_000


def test_the_revision_follows_only_what_decides_the_rows():
    def name(*args, **spec):
        return revision_name(parse_resource(resource(*args, **spec)).spec)

    spelled_out = {"startFrom": "Earliest", "valueFormat": "JSON", "forward": [{"topic": "copies"}]}
    assert name(spelled_out, shards=8, replicas=3, indexes=[{"path": "key"}]) == name()
    assert name(window={"size": "60s", "grace": "60s"}) == name(window={"size": "1m"})
    assert len({name(), name(shards=4), name(ttl="1h"), name({"key": "value.id"}), name(window={"size": "1m"})}) == 5
    assert name(revision="v2") == "v2"
