"""A revision's name: a hash of the fields that decide the rows."""

import hashlib
import json
from typing import Any

from projector.spec.resource import Spec

_DECIDING: dict[str, Any] = {"sources": True, "computed": True, "window": True, "ttl": True, "shards": True}


def logic_hash(spec: Spec) -> str:
    """Defaults are left out, so neither a new optional field nor the API server's defaulting changes it."""
    data = spec.model_dump(
        by_alias=True, include=_DECIDING, exclude={"sources": {"__all__": {"forward"}}}, exclude_defaults=True
    )
    if data.get("window", {}).get("grace") == "1m":  # Pydantic compares milliseconds with the default's text.
        del data["window"]["grace"]
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:10]


def revision_name(spec: Spec) -> str:
    return spec.revision or logic_hash(spec)
