"""Runs the projector and its peers in turn on the same topics, checks their rows, and prints a table.

python -m benchmarks.compare
"""

import argparse
import statistics
import sys
from functools import partial

from benchmarks import contenders
from benchmarks.harness import broker
from benchmarks.workloads import WORKLOADS, Events

CONTENDERS = {
    "projector": contenders.ours,
    "streams": contenders.kafka_streams,
    "streams-100ms": partial(contenders.kafka_streams, commit_millis=100),
    "quix": contenders.quix_streams,
}


def measure(kafka, options):
    """For each workload and contender: (events a second, CPU seconds, megabytes) of each run."""
    figures, loaded = {}, set()
    for name in options.workloads:
        workload = WORKLOADS[name]
        events, topic = Events(options.events, workload.keys), f"events-{workload.keys}"
        if topic not in loaded:
            events.load(kafka, topic)
            if not loaded:
                contenders.ours(kafka, topic, workload, events)  # Warms the broker's JIT, for everyone alike.
            loaded.add(topic)
        expected = workload.expect(events)
        for _ in range(options.runs):
            for contender in options.contenders:
                result = CONTENDERS[contender](kafka, topic, workload, events)
                assert result.rows == expected, f"{contender} ends {name} with wrong rows"
                run = events.count / result.seconds, result.cpu_seconds, result.megabytes
                figures.setdefault(name, {}).setdefault(contender, []).append(run)
                print("{} {}: {:,.0f} a second, {:.1f} CPU s, {:.0f} MB".format(name, contender, *run), file=sys.stderr)
    return figures


def report(figures):
    print("| workload | contender | thousand events a second | projector ÷ it | CPU seconds | peak MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    ratios = {}
    for name, by_contender in figures.items():
        base = statistics.median(run[0] for run in next(iter(by_contender.values())))
        for contender, runs in by_contender.items():
            rates, cpu, memory = zip(*runs, strict=True)
            rate = statistics.median(rates)
            ratios.setdefault(contender, []).append(base / rate)
            print(
                f"| {WORKLOADS[name].title} | {contender} | {rate / 1000:.0f} ({min(rates) / 1000:.0f} to "
                f"{max(rates) / 1000:.0f}) | {base / rate:.2f} | {statistics.median(cpu):.0f} | {max(memory):.0f} |"
            )
    for contender, values in list(ratios.items())[1:]:
        print(f"\nGeometric mean against {contender}: {statistics.geometric_mean(values):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    with broker() as kafka:
        report(measure(kafka, options))


if __name__ == "__main__":
    main()
