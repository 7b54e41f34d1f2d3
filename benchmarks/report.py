"""A comparison's figures as Markdown tables and an SVG chart. No I/O."""

from statistics import geometric_mean, median
from typing import NamedTuple

_LOOKS = {
    "projector": ("projector", "#1f6feb"),
    "projector-twice": ("projector, two replicas", "#1f6feb"),
    "projector-100ms": ("projector, 100 ms", "#1f6feb"),
    "streams": ("Kafka Streams", "#8c959f"),
    "streams-100ms": ("Kafka Streams, 100 ms", "#8c959f"),
    "quix": ("Quix Streams", "#bf8700"),
}
_WIDTH, _LEFT, _LONGEST, _LINE = 760, 180, 500, 18


class Run(NamedTuple):
    rate: float
    cpu_seconds: float
    megabytes: float


def _middle(runs):
    return Run(*map(median, zip(*runs, strict=True)))


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def table(figures):
    yield _row("workload", "contender", "thousand events a second", "CPU seconds", "peak MB")
    yield _row(*["---"] * 5)
    for title, by_contender in figures.items():
        for number, (contender, runs) in enumerate(by_contender.items()):
            run, low, high = _middle(runs), min(runs).rate, max(runs).rate
            rate = f"{run.rate / 1000:,.0f} ({low / 1000:,.0f} to {high / 1000:,.0f})"
            costs = f"{run.cpu_seconds:.0f}", f"{run.megabytes:,.0f}"
            yield _row("" if number else title, _LOOKS[contender][0], rate, *costs)


def ratios(figures):
    """Of medians. On each workload, a peer counts with its fastest settings."""
    middles = [{name: _middle(runs) for name, runs in by_contender.items()} for by_contender in figures.values()]
    yield _row("ratio", *figures, "geometric mean")
    yield _row(*["---"] * (len(figures) + 2))
    for peer, field in [("streams", "rate"), ("streams", "megabytes"), ("quix", "rate")]:
        best = [max((run for name, run in one.items() if name.startswith(peer)), default=None) for one in middles]
        for ours in (name for name in middles[0] if name.startswith("projector") and all(best)):
            found = [getattr(one[ours], field) / getattr(run, field) for one, run in zip(middles, best, strict=True)]
            title = f"{'speed' if field == 'rate' else 'memory'}: {_LOOKS[ours][0]} ÷ {_LOOKS[peer][0]}"
            yield _row(title, *(f"{ratio:.2f}" for ratio in (*found, geometric_mean(found))))


def chart(figures):
    scale = _LONGEST / max(
        run.rate for by_contender in figures.values() for one in by_contender.values() for run in one
    )
    parts, y = ['<text x="10" y="20">Thousand events a second. A bar is the median, and its line the range.</text>'], 24
    for title, by_contender in figures.items():
        y += _LINE + 10
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{title}</text>')
        for contender, runs in by_contender.items():
            y += _LINE
            (label, colour), rate = _LOOKS[contender], _middle(runs).rate
            low, high = (_LEFT + round(run.rate * scale) for run in (min(runs), max(runs)))
            parts += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{_LEFT}" y="{y - 11}" width="{rate * scale:.0f}" height="13" fill="{colour}"/>',
                f'<path d="M{low} {y - 4.5}H{high}" stroke="#1f2328"/>',
                f'<text x="{high + 6}" y="{y}">{rate / 1000:,.0f}</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + _LINE}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
