"""Tumbling and hopping windows: aligned to the epoch, the start included and the end not."""

from collections.abc import Sequence

from projector.spec.resource import Window


class Windows:
    def __init__(self, window: Window, ttl: int | None) -> None:
        self.size, self.step = window.size, window.step or window.size
        self._ttl = ttl

    def expiry(self, start: int) -> int | None:
        return None if self._ttl is None else start + self.size + self._ttl

    def starts(self, time: int, now: int) -> range:
        """The starts of the windows that hold this time and have not expired, earliest first."""
        after = (time if self._ttl is None else max(time, now - self._ttl)) - self.size
        return range(after - after % self.step + self.step, time + 1, self.step)

    def spread(self, run: list[int], times: Sequence[int], now: int) -> dict[int, list[int]]:
        """Which of these events, given as positions in `times`, go to which window. Their order is kept."""
        windows: dict[int, list[int]] = {}
        if self.step == self.size:
            size = self.size
            for position in run:
                start = times[position] // size * size
                if start in windows:
                    windows[start].append(position)
                else:
                    windows[start] = [position]
            if self._ttl is None:
                return windows
            return {start: part for start, part in windows.items() if start + size + self._ttl > now}
        for position in run:
            for start in self.starts(times[position], now):
                windows.setdefault(start, []).append(position)
        return windows
