"""Small inline SVG charts. Every text that goes in is escaped."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

Point = tuple[float, float]

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777"]
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 430, 10, 230
_MOST_POINTS = 2000


def line_chart(series: Mapping[str, Sequence[Point]], x_name: str, y_name: str) -> str:
    frame, place = _frame([point for points in series.values() for point in points], x_name, y_name)
    marks, legend = [], []
    for index, (name, points) in enumerate(series.items()):
        colour, placed = _COLOURS[index % len(_COLOURS)], [place(point) for point in _thinned(points)]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.8"/>')
        if len(placed) <= 30:
            marks.append(_dots(placed, colour, opacity=1))
        legend.append(f'<span><i style="background:{colour}"></i>{escape(name)}</span>')
    return f'{_svg(frame + "".join(marks), y_name)}<p class="legend">{" ".join(legend)}</p>'


def scatter_chart(points: Sequence[Point], x_name: str, y_name: str) -> str:
    """Points on the diagonal are right."""
    low, high = min(map(min, points)), max(map(max, points))
    frame, place = _frame([(low, low), (high, high)], x_name, y_name)
    diagonal = '<path d="M{},{} L{},{}" stroke="#999" stroke-dasharray="4"/>'.format(
        *place((low, low)), *place((high, high))
    )
    return _svg(frame + diagonal + _dots([place(point) for point in _thinned(points)], _COLOURS[0], 0.4), y_name)


def interval_chart(intervals: Mapping[str, tuple[float, float]], name: str, *, signed: bool = False) -> str:
    """A dot with a margin on each side, for each row. If they are `signed`, those that are clear of 0 are coloured."""
    ends = [middle + side * margin for middle, margin in intervals.values() for side in (-1, 1)]
    ticks = _ticks([0, *ends] if signed else ends)
    bottom = _TOP + 34 * len(intervals)

    def x(value: float) -> str:
        return f"{20 + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (_RIGHT - 20):.1f}"

    parts = [f'<text x="{(20 + _RIGHT) / 2}" y="{bottom + 34}" text-anchor="middle">{escape(name)}</text>']
    for tick in ticks:
        parts.append(f'<path d="M{x(tick)},{_TOP} V{bottom}" stroke="{"#e3e3e3" if tick else "#555"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick:.8g}</text>')
    for row, (label, (middle, margin)) in enumerate(intervals.items()):
        verdict = -1 if abs(middle) <= margin else 2 if middle > 0 else 1
        y, colour = _TOP + 34 * row + 22, _COLOURS[verdict if signed else 0]
        parts.append(f'<text x="22" y="{y - 9}">{escape(label)}</text>')
        parts.append(f'<path d="M{x(middle - margin)},{y} H{x(middle + margin)}" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<circle cx="{x(middle)}" cy="{y}" r="4" fill="{colour}"/>')
    return _svg("".join(parts), name, bottom + 40)


def _frame(points: Sequence[Point], x_name: str, y_name: str) -> tuple[str, Callable[[Point], Point]]:
    """The axes, and the function that puts a point between them."""
    xs, ys = _ticks([x for x, _ in points]), _ticks([y for _, y in points])

    def place(point: Point) -> Point:
        across, up = (point[0] - xs[0]) / (xs[-1] - xs[0]), (point[1] - ys[0]) / (ys[-1] - ys[0])
        return _LEFT + across * (_RIGHT - _LEFT), _BOTTOM - up * (_BOTTOM - _TOP)

    parts = [f'<text x="{place((x, 0))[0]:.1f}" y="{_BOTTOM + 16}" text-anchor="middle">{x:,.8g}</text>' for x in xs]
    for value in ys:
        y = place((0, value))[1]
        parts.append(f'<path d="M{_LEFT},{y:.1f} H{_RIGHT}" stroke="#e3e3e3"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{value:,.8g}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_BOTTOM + 34}" text-anchor="middle">{escape(x_name)}</text>')
    parts.append(
        f'<text transform="translate(10,{_BOTTOM / 2}) rotate(-90)" text-anchor="middle">{escape(y_name)}</text>'
    )
    return "".join(parts), place


def _ticks(values: Sequence[float]) -> list[float]:
    """About five round numbers that span the values."""
    low, high = min(values), max(values)
    rough = ((high - low) or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    return points[:: len(points) // _MOST_POINTS + 1]


def _dots(placed: Sequence[Point], colour: str, opacity: float) -> str:
    circles = "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in placed)
    return f'<g fill="{colour}" fill-opacity="{opacity}">{circles}</g>'


def _svg(content: str, name: str, height: int = 270) -> str:
    return f'<svg viewBox="0 0 455 {height}" role="img" aria-label="{escape(name)}">{content}</svg>'
