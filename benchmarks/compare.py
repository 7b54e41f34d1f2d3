"""Runs the projector and its peers in turn on the same topics, checks their rows, and prints a table.

python -m benchmarks.compare
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from benchmarks import contenders, report
from benchmarks.harness import broker
from benchmarks.workloads import WORKLOADS, Events

CONTENDERS = {
    "projector": partial(contenders.ours, commitInterval="1s"),
    "projector-twice": partial(contenders.ours, replicas=2, commitInterval="1s"),
    "projector-100ms": contenders.ours,
    "streams": contenders.kafka_streams,
    "streams-100ms": partial(contenders.kafka_streams, commit_millis=100),
    "quix": contenders.quix_streams,
}


def measure(kafka, options):
    """For each workload's title and each contender, its runs."""
    figures, loaded = {}, {}
    for name in options.workloads:
        workload = WORKLOADS[name]
        topic = f"events-{workload.keys}"
        if topic not in loaded:
            loaded[topic] = Events(options.events, workload.keys)
            loaded[topic].load(kafka, topic)
        events = loaded[topic]
        if not figures:
            contenders.ours(kafka, topic, workload, events)  # Warms the broker's JIT, for everyone alike.
        expected = workload.expect(events)
        for _ in range(options.runs):
            for contender in options.contenders:
                result = CONTENDERS[contender](kafka, topic, workload, events)
                assert result.rows == expected, f"{contender} ends {name} with wrong rows"
                run = report.Run(events.count / result.seconds, result.cpu_seconds, result.megabytes)
                figures.setdefault(workload.title, {}).setdefault(contender, []).append(run)
                print("{} {}: {:,.0f} a second, {:.1f} CPU s, {:.0f} MB".format(name, contender, *run), file=sys.stderr)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    with broker() as kafka:
        figures = measure(kafka, options)
    print(*report.table(figures), "", *report.ratios(figures), sep="\n")
    if options.chart:
        options.chart.write_text(report.chart(figures))


if __name__ == "__main__":
    main()
