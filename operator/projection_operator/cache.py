"""Our copy of every projection and of what carries its label, fed by watches, listings and our own writes."""

import math
import time
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from projection_operator.objects import PROJECTION, PROJECTION_LABEL, Key, Kind, Object, label, name_of

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LATEST_FEED_SECONDS = 600


class _Gone(NamedTuple):
    version: float
    when: float


class _Entry(NamedTuple):
    uid: str
    version: int
    json: bytes
    """A fifth of the size of the same in dictionaries."""


def key_of(item: Object) -> Key:
    name = name_of(item) if item["kind"] == PROJECTION.name else label(item, PROJECTION_LABEL)
    return item["metadata"]["namespace"], name


class Cache:
    """The three feeds overtake one another. An object never goes back to an older version, nor returns once gone."""

    def __init__(self) -> None:
        self._entries: defaultdict[Key, dict[tuple[str, str], _Entry]] = defaultdict(dict)
        self._gone: dict[str, _Gone] = {}

    def projection(self, key: Key) -> Object | None:
        entry = self._entries.get(key, {}).get((PROJECTION.name, key[1]))
        return msgspec.json.decode(entry.json, type=Object) if entry else None

    def keys_in(self, namespace: str | None) -> list[Key]:
        return [key for key in self._entries if namespace in (None, key[0])]

    def labelled(self, key: Key) -> list[Object]:
        entries = self._entries.get(key, {}).items()
        return [msgspec.json.decode(entry.json) for (kind, _), entry in entries if kind != PROJECTION.name]

    def put(self, item: Object) -> bool:
        """Whether this is news."""
        metadata = item["metadata"]
        uid, version = metadata["uid"], int(metadata["resourceVersion"])
        if uid in self._gone and version <= self._gone[uid].version:
            return False
        entries, place = self._entries[key_of(item)], (item["kind"], name_of(item))
        if place in entries and entries[place].version >= version:
            return False
        annotations = {name: text for name, text in metadata.get("annotations", {}).items() if name != _LAST_APPLIED}
        slim = item | {"metadata": metadata | {"managedFields": None, "annotations": annotations}}
        entries[place] = _Entry(uid, version, msgspec.json.encode(slim))
        return True

    def drop(self, item: Object, for_good: bool = False) -> None:
        """A watch reports the same for an object that was deleted as for one that lost its label and may regain it."""
        uid = item["metadata"]["uid"]
        version = math.inf if for_good else int(item["metadata"]["resourceVersion"])
        self._gone[uid] = _Gone(version, time.monotonic())
        key, place = key_of(item), (item["kind"], name_of(item))
        entry = self._entries.get(key, {}).get(place)
        if entry and entry.uid == uid and entry.version <= version:
            self._remove(key, place)

    def keep_only(self, kind: Kind, namespace: str | None, listed: Collection[tuple[Key, str]], version: int) -> None:
        """Forgets what a listing at this version lacks: a watch that had to start over does not report deletions."""
        missing = [
            (key, place)
            for key in self.keys_in(namespace)
            for place, entry in self._entries[key].items()
            if place[0] == kind.name and (key, entry.uid) not in listed and entry.version <= version
        ]
        for key, place in missing:
            self._remove(key, place)
        recent = time.monotonic() - _LATEST_FEED_SECONDS
        self._gone = {uid: gone for uid, gone in self._gone.items() if gone.when > recent}

    def _remove(self, key: Key, place: tuple[str, str]) -> None:
        del self._entries[key][place]
        if not self._entries[key]:
            del self._entries[key]
