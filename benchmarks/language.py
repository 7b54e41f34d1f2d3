"""What expressions and further reducers cost, beside a plain sum, through `projector run`.

python -m benchmarks.language
"""

import statistics

from benchmarks.contenders import catch_up
from benchmarks.harness import broker, fresh_lab, write_default
from benchmarks.workloads import Events

EVENTS, RUNS = Events(2_000_000), 3
SOURCES = {
    "a plain sum": {"fields": {"total": {"sum": "value.quantity"}}},
    "a filter, a computed sum and three more reducers": {
        "where": "value.quantity > 0",
        "fields": {
            "total": {"sum": "value.temperature * value.quantity"},
            "events": {"count": {}},
            "dampest": {"max": "value.humidity"},
            "state": {"latest": "value.state"},
        },
    },
}


def rate(kafka, source):
    with fresh_lab(kafka) as lab:
        projector = lab.start(write_default(lab, sources=[{"topic": "events", "key": "value.zone", **source}]))
        began, ended = catch_up(projector)
        status = projector.status()
        assert (status["rows"], status["badRecords"]) == (10_000, 0)
        return EVENTS.count / (ended - began)


def main():
    with broker() as kafka:
        EVENTS.load(kafka, "events")
        runs = [[rate(kafka, source) for source in SOURCES.values()] for _ in range(RUNS)]
    medians = [statistics.median(rates) for rates in zip(*runs, strict=True)]
    for title, median in zip(SOURCES, medians, strict=True):
        print(f"{title}: {median:,.0f} events a second, {median / medians[0]:.2f} of a plain sum")


if __name__ == "__main__":
    main()
