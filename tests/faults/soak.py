"""Runs the workload on three replicas under seeded faults, and checks every guarantee.

    python -m tests.faults.soak FAULTS [SEED] [--store kvrocks]

The seed fixes the transactions and the schedule of faults; what each fault interrupts is up to the machine.
"""

import argparse
import os
import random
import secrets
import shutil
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from projector.sandbox import postgres
from tests.faults.checker import Checker
from tests.faults.logic import LogicChecker
from tests.faults.nemesis import Nemesis
from tests.faults.readers import Readers
from tests.faults.rig import STORES, logged, open_rig, proxied_broker
from tests.faults.shop import TABLES, Shop
from tests.faults.shop_checker import ShopChecker, first_fresh_rows
from tests.faults.sql_tables import Analyst, check_tables
from tests.faults.workload import SOURCES, Workload
from tests.support.projector import names_of
from tests.support.waiting import until_equal

_A_WAVE = 10
_FULL_LOAD_UP_TO, _MOST_SLOWDOWN = 200, 2.5
"""Each change of logic reads the topics from the start, so a soak's time would grow with the square of its length. One
with more faults than this has no more changes of logic, and longer pauses between its transactions."""
_EXCUSABLE = {
    "KafkaUnreachable",
    "KafkaError",
    "RedisUnreachable",
    "RedisUnavailable",
    "RedisFull",
    "RedisTooSmall",
    "PostgresUnreachable",
    "PostgresUnavailable",
    "RebuildTooSlow",
}


def schedule(nemesis, count, chance):
    """Waves of (fault, seat, seconds, pause). Faults are dealt from shuffled decks, so that every kind comes."""
    others = [fault for fault in nemesis.faults if fault != nemesis.change_logic]
    dealt, decks = [], cycle([nemesis.faults] + [others] * ((count - 1) // _FULL_LOAD_UP_TO))
    while len(dealt) < count:
        deck = next(decks)
        dealt += chance.sample(deck, len(deck))
    blows = [(fault, chance.randrange(3), chance.uniform(1, 4), chance.uniform(0.1, 1.1)) for fault in dealt[:count]]
    return [blows[start : start + _A_WAVE] for start in range(0, count, _A_WAVE)]


def strike(wave):
    """Raises every failure: a fault that was not lifted can make an earlier one fail too."""
    with ThreadPoolExecutor(len(wave)) as pool:
        running = []
        for fault, seat, seconds, pause in wave:
            time.sleep(pause)
            running.append(pool.submit(fault, seat, seconds))
    if failures := [error for future in running if (error := future.exception())]:
        raise ExceptionGroup("Some faults failed.", failures)


def recover(replica):
    """Each wave must end in progress that nobody helped, and the next then strikes a system that is at work."""
    for name in replica.names:

        def state(name=name):
            answered = replica.http.get(f"/{name}?limit=1&fresh=true").status_code == 200
            return "fresh" if answered else replica.status(name)

        until_equal(state, "fresh", 120)


def recover_and_check_shop(rig, workload, shop):
    """Returns the seconds until all was fresh. The shop is asked first, so that no other wait does its waiting."""
    began = time.monotonic()
    with shop.at_rest():
        rows = first_fresh_rows(rig.seats[2].replica)
        recover(rig.seats[0].replica)
        seconds = time.monotonic() - began
        ShopChecker(rig.kafka, workload).check(rows)
    return seconds


def restore_from_changelog_alone(rig, workload):
    for replica in rig.lab.projectors:
        replica.kill()
    rig.lab.redis.flushall()
    sources, names = (
        [workload.topics[name] for name in (*SOURCES, *TABLES, "purchases")],
        list(map(names_of, workload.files)),
    )
    for topic in [*sources, *(each.shuffle for each in names), names[-1].exchange]:
        rig.kafka.trim(topic)
    return rig.seats[0].start(*workload.files)


def soak(rig, count, seed, say=print):
    """Raises AssertionError on a broken guarantee, and otherwise returns the run's figures."""
    slowdown = min(max(1, count / _FULL_LOAD_UP_TO), _MOST_SLOWDOWN)
    with postgres.Server("reports", rig.lab.directory / "postgres.log") as database:
        workload = Workload(rig, seed, database, slowdown)
        return _soak(rig, workload, Shop(rig, workload.topics, seed, slowdown), count, seed, say)


def _soak(rig, workload, shop, count, seed, say):
    seats, struck, recoveries = rig.seats[:3], Counter(), []
    for seat in seats:
        seat.start(*workload.files)
    with workload, shop, Readers(rig.seats, workload, seed) as readers, Analyst(workload.database) as analyst:
        recover(seats[0].replica)
        for wave in schedule(Nemesis(rig, workload, readers), count, random.Random(seed)):
            say(", ".join(f"{fault.__name__}({seat})" for fault, seat, *_ in wave))
            strike(wave)
            recoveries.append(recover_and_check_shop(rig, workload, shop))
            readers.check_fresh(seats[1].replica)
            struck.update(fault.__name__ for fault, *_ in wave)
            say(f"{struck.total()} faults so far; fresh again {recoveries[-1]:.1f} s after the last was lifted")
            assert not readers.violations, readers.violations[:5]
    assert not readers.violations, readers.violations[:5]

    checker, shop_checker = Checker(rig.kafka, workload), ShopChecker(rig.kafka, workload)
    logic_checker = LogicChecker(rig.kafka, workload)
    for seat in seats:
        shop_checker.check_rows(seat.replica)
        checker.check_rows(seat.replica)
        logic_checker.check_rows(seat.replica)
    checker.check_visits(readers.visits)
    checker.check_published()
    logic_checker.check_published()
    assert not analyst.violations, analyst.violations[:5]
    in_sql = {"rows in SQL": check_tables(workload.database, seats[0].replica), "SQL reads checked": analyst.reads}
    assert not logged(rig.lab.projectors, "error")
    reasons = {entry["reason"] for entry in logged(rig.lab.projectors, "warning") if "reason" in entry}
    assert reasons <= _EXCUSABLE, f"false alarms: {reasons - _EXCUSABLE}"

    restored = restore_from_changelog_alone(rig, workload)
    shop_checker.check_rows(restored)
    checker.check_rows(restored)
    logic_checker.check_rows(restored)
    recovery = {"median": statistics.median(recoveries), "longest": max(recoveries)}
    figures = {"faults": struck.total(), **checker.figures, **(workload.figures + shop.figures), **readers.figures}
    figures |= logic_checker.figures | in_sql
    figures["passes of the last revision"] = shop_checker.finished_passes()
    return figures | {f"{name} recovery, seconds": round(value, 1) for name, value in recovery.items()} | struck


def main(count, seed, store):
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"Seed {seed}", flush=True)
    # The broker is killed so often that the JVM's optimizing compiler would cost more than it saves.
    os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")
    try:
        with (
            proxied_broker(directory / "kafka") as (broker, proxies),
            open_rig(broker, proxies, directory, store) as rig,
        ):
            figures = soak(
                rig, count, seed, lambda line: print(f"{time.monotonic() - began:4.0f} s {line}", flush=True)
            )
    except BaseException:
        print(f"FAILED. The logs are in {directory}. To repeat it:")
        print(f"make soak FAULTS={count} SEED={seed} STORE={store}")
        raise
    shutil.rmtree(directory)
    print(f"Passed with seed {seed} in {time.monotonic() - began:.0f} s: no event was lost or doubled.")
    for name, value in figures.items():
        print(f"{value:>10,}  {name.replace('_', ' ')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Strikes a running workload with faults, and checks every guarantee.")
    parser.add_argument("faults", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=secrets.randbelow(1_000_000))
    parser.add_argument("--store", choices=STORES, default="redis")
    options = parser.parse_args()
    main(options.faults, options.seed, options.store)
