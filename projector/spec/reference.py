"""The reference page, made from the same schemas as the CRD."""

import json
from collections.abc import Iterator

from projector.spec.base import Secret
from projector.spec.crd import Schema, schema_of
from projector.spec.resource import GROUP, KIND, PLURAL, VERSION, Spec
from projector.spec.status import Status

_INTRODUCTION = f"""\
# Resource reference

`{GROUP}/{VERSION}`, kind `{KIND}`, plural `{PLURAL}`, short name `evp`.
The resource is namespaced, and its name must be valid for a Service.
`kubectl explain evp.spec` shows the same text as this page.

- A **duration** is up to six digits and one unit: `100ms`, `10s`, `5m`, `24h`, `7d`.
- A **secret** is `{{value: text}}` or `{{secretKeyRef: {{name: a-secret, key: a-key}}}}`.
"""
_WORDS = {"string": "text", "integer": "integer", "boolean": "boolean", "object": "object"}


def page() -> str:
    sections = [*_sections("spec", schema_of(Spec)), *_sections("status", schema_of(Status))]
    return "\n".join([_INTRODUCTION, *sections])


def _sections(path: str, schema: Schema) -> Iterator[str]:
    rows = ["| field | type | default | meaning |", "| --- | --- | --- | --- |"]
    nested = []
    for name, field in schema["properties"].items():
        suffix, element = _element(field)
        label = f"`{name}`"
        if element.get("properties") and not _is_secret(element):
            nested.append((f"{path}.{name}{suffix}", element))
            label = f"[{label}](#{_anchor(nested[-1][0])})"
        default = "required" if name in schema.get("required", ()) else _default(field)
        meaning = field["description"].replace("|", r"\|")
        rows.append(f"| {label} | {_type(field)} | {default} | {meaning} |")
    yield f"## `{path}`\n\n" + "\n".join(rows) + "\n"
    for child_path, child in nested:
        yield from _sections(child_path, child)


def _element(field: Schema) -> tuple[str, Schema]:
    """What a list or a map holds, and how a path to it ends."""
    if "items" in field:
        return "[]", field["items"]
    if "additionalProperties" in field:
        return ".*", field["additionalProperties"]
    return "", field


def _is_secret(schema: Schema) -> bool:
    return set(schema.get("properties", ())) == {field.alias for field in Secret.model_fields.values()}


def _anchor(path: str) -> str:
    return "".join(filter(str.isalnum, path.lower()))


def _default(field: Schema) -> str:
    return "`" + json.dumps(field["default"]).strip('"') + "`" if "default" in field else ""


def _type(field: Schema) -> str:
    suffix, element = _element(field)
    if suffix:
        return f"{'list' if suffix == '[]' else 'map'} of {_type(element)}"
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if _is_secret(field):
        return "secret"
    if "(ms|s|m|h|d)" in field.get("pattern", ""):
        return "duration"
    if "minimum" in field and "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    return _WORDS[field.get("type", "string")]
