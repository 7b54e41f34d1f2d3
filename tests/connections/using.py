"""What a user does around a projection: plans it, mounts Secrets, feeds it and asks it."""

import json
import secrets
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import yaml

from tests.api.streams import watching
from tests.support.projector import PROJECTOR
from tests.support.waiting import eventually, until, until_equal

COUNT = {"n": {"count": {}}}


def command(*arguments):
    done = subprocess.run([*PROJECTOR, *arguments], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def plans(*files):
    together = files[0].with_suffix(".all.yaml")
    together.write_text("---\n".join(file.read_text() for file in files))
    return list(yaml.safe_load_all(command("plan", together)))


def ref(name, key):
    return {"secretKeyRef": {"name": name, "key": key}}


def mount(directory, **keys):
    """As the kubelet does: each key is a link through `..data`, which one rename points at the new files."""
    version = directory / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for key, text in keys.items():
        (version / key).write_text(text)
    (directory / "..data_tmp").symlink_to(version.name)
    (directory / "..data_tmp").replace(directory / "..data")
    for key in keys:
        if not (directory / key).is_symlink():
            (directory / key).symlink_to(f"..data/{key}")


def expect_problems(projector, expected, hidden=()):
    """Each projection comes to have just its (reason, part of the message), and no process ends over it."""

    def check():
        time.sleep(0.5)  # Each request makes every projection try its servers, which would slow what is waited for.
        status = projector.http.get("/-/status").json()["projections"]
        wrong = {
            name: status[name]["problems"]
            for name, (reason, part) in expected.items()
            if {one["reason"] for one in status[name]["problems"]} != {reason}
            or not all(part in one["message"] for one in status[name]["problems"])
        }
        assert not wrong, json.dumps(wrong, indent=1)

    eventually(check, 180)
    assert projector.http.get("/-/healthy").status_code == 200
    shown = projector.http.get("/-/status").text + projector.log.read_text()
    assert [text for text in (*hidden, "starting it again") if text in shown] == []


@contextmanager
def repeating(step, pause=0.02):
    """Runs the step in the background for as long as the block lasts, and raises what it raised."""
    stop = threading.Event()

    def run():
        while not stop.wait(pause):
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
            running.result()


class Feeder:
    """Writes to a topic whose projection counts by key, and knows the right counts."""

    def __init__(self, kafka, topic):
        self.kafka, self.topic, self.counts = kafka, topic, Counter()

    def send(self):
        keys = [f"k{key:02}" for key in range(20) for _ in range(key + 1)]
        self.kafka.send_all(self.topic, [(key, {}) for key in keys])
        self.counts.update(keys)

    @property
    def rows(self):
        return {key: {"n": count} for key, count in self.counts.items()}

    def wait_for_progress(self, projector):
        """Until every key shows more than has been sent so far."""
        sent = self.counts.copy()

        def passed():
            rows = projector.rows()
            return isinstance(rows, dict) and all(rows.get(key, {"n": 0})["n"] > sent[key] for key in sent)

        until(passed)


def check_every_query(projector, feeder):
    """The projection must have an index on `value.n`."""
    until_equal(projector.rows, feeder.rows)
    projector.settle()
    counts = feeder.counts

    def keys(**params):
        items = projector.items(**params)
        return items if isinstance(items, int) else [item["key"] for item in items]

    assert projector.row("k03") == {"n": counts["k03"]}
    assert projector.row("nobody") == 404
    assert keys(key=["k01", "k02", "nobody"]) == ["k01", "k02"]
    assert keys(prefix="k1", limit=3) == [f"k{key}" for key in range(10, 20)]
    assert keys(order="value.n.desc", limit=7) == sorted(counts, reverse=True)
    assert keys(prefix="k1", **{"value.n": f"gt.{counts['k17']}"}) == ["k18", "k19"]
    with watching(projector, f"/{projector.name}") as watcher:
        watcher.until("ready")
        assert watcher.rows == feeder.rows
        feeder.send()
        assert projector.get("k19", fresh="true", timeout="60s").json() == {"n": counts["k19"]}
        watcher.until_rows(feeder.rows)
