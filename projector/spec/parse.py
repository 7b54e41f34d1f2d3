"""From YAML text or plain data to a resource, with each mistake named by its field's path."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from projector.spec.base import FieldError
from projector.spec.resource import GROUP, KIND, EventProjection


@dataclass(frozen=True)
class Mistake:
    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.path else self.cause


class InvalidSpec(Exception):
    """Never quotes a field's value, which may be a credential."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = list(mistakes)
        super().__init__("; ".join(map(str, self.mistakes)))


_EXPECTED = {
    "missing": "required",
    "string_type": "expected text; put a number, true or false in quotes",
    "model_type": "expected a map of fields",
    "dict_type": "expected a map",
    "list_type": "expected a list; start each entry with -",
}
_PATTERNS = {
    "name": "expected a Kubernetes name: lower-case letters, digits and -, starting with a letter",
    "topic": "expected a topic name: letters, digits, ., _ and -",
    "bootstrapServers": "expected host:port, or several with commas between",
    "startFrom": "expected Earliest, Latest or an RFC 3339 time such as 2026-01-31T00:00:00Z",
    "path": "expected key or value.<field>",
}


def _mistake(error: ErrorDetails) -> Mistake:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, FieldError):
        path += f".{raised.path}"
    cause = str(raised or _EXPECTED.get(error["type"], error["msg"].replace("Input should be", "expected")))
    if error["type"] == "string_pattern_mismatch":
        cause = _PATTERNS.get(str(error["loc"][-1]), cause)
    return Mistake(path.lstrip("."), cause)


def mistakes(error: ValidationError) -> list[Mistake]:
    return [_mistake(details) for details in error.errors()]


def parse_resource(data: object) -> EventProjection:
    try:
        return EventProjection.model_validate(data)
    except ValidationError as error:
        raise InvalidSpec(mistakes(error)) from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would keep the last, and leaves times as text, as kubectl does."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(content: bytes | str) -> list[EventProjection]:
    """Every EventProjection in a file. Other Kubernetes objects beside them, such as Secrets, are passed over."""
    try:
        documents = [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InvalidSpec([Mistake(place, f"not valid YAML: {error.problem}")]) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidSpec([Mistake("", f"not valid YAML: {str(error).splitlines()[0]}")]) from None
    resources = [parse_resource(document) for document in documents if not _is_foreign(document)]
    if not resources:
        raise InvalidSpec([Mistake("", f"no {KIND} in this file")])
    return resources


def _is_foreign(document: object) -> bool:
    if not isinstance(document, dict) or not {"apiVersion", "kind"} <= document.keys():
        return False
    return document["kind"] != KIND and not str(document["apiVersion"]).startswith(GROUP)
