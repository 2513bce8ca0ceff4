"""The geometry of the charts. `templates/parts.html` draws them as SVG."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

Point = tuple[float, float]

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777"]
_MAX_POINTS = 2000


class Axis:
    """About five round ticks that span the values, drawn from the pixel `start` to the pixel `end`."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        rough = ((high - low) or abs(high) or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        gap = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
        first = math.floor(low / gap)
        self.ticks = [index * gap for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def series(points: Iterable[tuple[str, float, float]]) -> dict[str, list[Point]]:
    """Group (name, x, y) by name, without the points that cannot be drawn."""
    grouped = defaultdict(list)
    for name, x, y in points:
        if math.isfinite(y):
            grouped[name].append((x, y))
    return dict(grouped)


def thinned(points: Sequence[Point]) -> Sequence[Point]:
    return points[:: len(points) // _MAX_POINTS + 1]
