"""Reads resources from files, and `projector check`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from projector.cli.failure import Failure
from projector.language.formats import SchemaUnavailable
from projector.language.program import compile_program
from projector.spec.connections import Kafka, Redis
from projector.spec.parse import InvalidSpec, mistakes, parse_yaml
from projector.spec.resource import EventProjection
from projector.spec.revision import revision_name

MAX_FILE_BYTES = 4 << 20


def _read(path: Path) -> list[EventProjection]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise Failure(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        resources = parse_yaml(content)
        for resource in resources:
            compile_program(resource.spec)
    except OSError as error:
        raise Failure(f"{path}: {error.strerror}") from None
    except SchemaUnavailable as error:
        raise Failure(f"{path}: {error}") from None
    except InvalidSpec as invalid:
        raise Failure("\n".join(f"{path}: {mistake}" for mistake in invalid.mistakes)) from None
    return resources


def load(paths: Sequence[Path]) -> list[EventProjection]:
    """Valid resources that can run side by side."""
    resources = [resource for path in paths for resource in _read(path)]
    for index, resource in enumerate(resources):
        for other in resources[:index]:
            if other.name == resource.name:
                raise Failure(f"metadata.name: two projections are named {resource.name}")
            if other.prefix == resource.prefix:
                raise Failure(f"spec.kafka.prefix: {other.name} and {resource.name} have the same one")
    return resources


def load_one(path: Path) -> EventProjection:
    resources = load([path])
    if len(resources) > 1:
        raise Failure(f"{path}: holds {len(resources)} projections, and this command takes one")
    return resources[0]


def redirect(resources: Sequence[EventProjection], kafka: str | None, redis: str | None) -> list[EventProjection]:
    """The resources with the servers that were named on the command line."""
    try:
        flag = "--kafka"
        servers = (
            {"bootstrap_servers": Kafka.model_validate({"bootstrapServers": kafka}).bootstrap_servers} if kafka else {}
        )
        flag = "--redis"
        store = {"redis": Redis.model_validate({"url": redis})} if redis else {}
    except ValidationError as error:
        raise Failure(f"{flag}: {mistakes(error)[0].cause}") from None
    specs = [
        one.spec.model_copy(update={"kafka": one.spec.kafka.model_copy(update=servers), **store}) for one in resources
    ]
    return [resource.model_copy(update={"spec": spec}) for resource, spec in zip(resources, specs, strict=True)]


def check(paths: Sequence[Path]) -> int:
    status = 0
    for path in paths:
        try:
            for resource in load([path]):
                print(f"{path}: {resource.name} is valid (revision {revision_name(resource.spec)})")
        except Failure as failure:
            print(failure, file=sys.stderr)
            status = 1
    return status
