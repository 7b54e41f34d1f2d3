"""A client of `watch`, which reads events as the HTML standard says."""

import json
import re
from contextlib import contextmanager
from decimal import Decimal


class Watcher:
    def __init__(self, response, rows):
        self.rows, self.last_id, self.log = rows, None, []
        self._events = self._parse(response)

    def _parse(self, response):
        pending, name, data, last_id = b"", "message", [], None
        for chunk in response.iter_bytes():
            *lines, pending = re.split(rb"\r\n|\r|\n", pending + chunk)
            for line in map(bytes.decode, lines):
                field, _, value = line.partition(": ")
                if field == "event":
                    name = value
                elif field == "data":
                    data.append(value)
                elif field == "id":
                    last_id = value
                elif not line:
                    self.last_id = last_id or self.last_id
                    if data:
                        yield name, json.loads("\n".join(data), parse_float=Decimal)
                    name, data = "message", []

    def next(self):
        """The next event, applied to `rows`; None at the end of the stream."""
        event = next(self._events, None)
        if event:
            name, data = event
            self.log.append(event)
            place = (data["key"], data["window"]["start"]) if "window" in data else data.get("key")
            if name == "reset":
                self.rows.clear()
            elif name == "row":
                self.rows[place] = data["value"]
            elif name == "remove":
                self.rows.pop(place, None)
        return event

    def until(self, name, key=None):
        """The events up to and with this one, as (name, key)."""
        start = len(self.log)
        while (event := self.next()) and (event[0], event[1].get("key")) != (name, key):
            pass
        assert event, f"the stream ended with {self.log[-3:]}"
        return [(name, data.get("key")) for name, data in self.log[start:]]

    def until_rows(self, expected):
        while self.rows != expected:
            assert self.next(), f"the stream ended with {self.log[-3:]}"


@contextmanager
def watching(projector, path="/rows", after=None, **params):
    """`after` is an earlier Watcher to go on from, or an event id."""
    last_id = after.last_id if isinstance(after, Watcher) else after
    headers = {"last-event-id": last_id} if last_id else {}
    # Shorter than the pause between a quiet stream's comments, so that a missing event fails and does not hang.
    with projector.http.stream("GET", path, params=params | {"watch": "true"}, headers=headers, timeout=14) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["content-type"].startswith("text/event-stream")
        yield Watcher(response, dict(after.rows) if isinstance(after, Watcher) else {})
