"""The report as one HTML page, with no script and nothing to fetch. Every text that goes in is escaped."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from typing import Any

from extrabert import processes
from extrabert.atomic import replacing_file
from extrabert.tasks.findings import Concern, Finding, Matrix, Points, Rows
from extrabert.training.charts import Point, line_chart, scatter_chart
from extrabert.training.report import Report

_LONGEST_QUOTE = 400


def save(html: str, path: Path) -> None:
    def write() -> None:
        with replacing_file(path) as draft:
            draft.write_text(html, encoding="utf-8")

    processes.write_once(write)


def document(title: str, parts: Iterable[str]) -> str:
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    head = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="viewport" content="width=device-width">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<style>{style}</style><h1>{title}</h1>",
    ]
    return "\n".join([*head, *parts, "</html>"])


def render(report: Report) -> str:
    notes = [f"<li>{escape(note)}</li>" for note in report.notes]
    parts = [
        f"<p>{escape(report.summary)} {escape(report.device)}</p>",
        *_scores(report),
        *_curves(report),
        *_conflicts(report),
        *_tasks(report),
        *(["<h2>What was decided</h2><ul>", *notes, "</ul>"] if notes else []),
        '<p class="aside">This page quotes your texts. Share it only where you would share them.</p>',
    ]
    return document("Training report", parts)


def _scores(report: Report) -> Iterator[str]:
    if report.scores:
        rows = [
            (task, metric, value, (report.tasks[task].baseline or {}).get(metric))
            for task, scores in report.scores.tasks.items()
            for metric, value in scores.items()
        ]
        yield table(
            ["Task", "Dev score", "Model", "Baseline"], [*rows, ("all", "overall", report.scores.overall, None)]
        )
        yield (
            '<p class="aside">The baseline needs no model: it gives the commonest label in training, or the like. '
            "Where dev data chose the weights, expect slightly lower scores on new data.</p>"
        )
    for name, task in report.tasks.items():
        yield from (f'<p class="concern"><b>{escape(name)}</b>: {escape(text)}</p>' for text in task.concerns)


def _curves(report: Report) -> Iterator[str]:
    losses = _series((task, entry.step, loss) for entry in report.losses for task, loss in entry.tasks.items())
    scores = _series(
        (f"{task} ({metric})", entry.step, value)
        for entry in report.history
        for task, values in entry.scores.tasks.items()
        for metric, value in list(values.items())[:1]
    )
    charts = [line_chart(s, "step", name) for s, name in [(losses, "training loss"), (scores, "dev score")] if s]
    yield f'<h2>Learning curves</h2><div class="charts">{"".join(f"<div>{chart}</div>" for chart in charts)}</div>'


def _conflicts(report: Report) -> Iterator[str]:
    if cosines := _series((f"{c.first} and {c.second}", c.step, c.value) for c in report.cosines):
        rows = [
            (pair, fmean(y for _, y in points), f"{fmean(y < 0 for _, y in points):.0%}")
            for pair, points in cosines.items()
        ]
        yield "<h2>Gradient conflicts</h2><p>Below 0, two tasks pull the encoder in opposite directions.</p>"
        yield f'<div class="charts"><div>{line_chart(cosines, "step", "cosine between gradients")}</div>'
        yield f"<div>{table(['Tasks', 'Mean cosine', 'Steps in conflict'], rows)}</div></div>"


def _tasks(report: Report) -> Iterator[str]:
    for name, task in report.tasks.items():
        yield f"<h2>{escape(name)}</h2><p>{escape(_shortened(task.description))}</p><p>{escape(str(task))}</p>"
        yield from map(_finding, task.findings)


def _finding(finding: Finding) -> str:
    match finding:
        case Concern():
            return ""  # Shown at the top of the page.
        case Rows():
            content = table(finding.columns, finding.rows) if finding.rows else "<p>None.</p>"
        case Points():
            content = scatter_chart(list(zip(finding.true, finding.predicted, strict=True)), "true", "predicted")
        case Matrix():
            content = _matrix(finding)
    return f"<h3>{escape(finding.title)}</h3>{content}"


def _matrix(matrix: Matrix) -> str:
    names = [f"<th>{escape(_shortened(str(label), 40))}</th>" for label in matrix.labels]
    rows = []
    for row, (name, counts) in enumerate(zip(names, matrix.counts, strict=True)):
        cells = [_count_cell(count, sum(counts), right=column == row) for column, count in enumerate(counts)]
        rows.append(f"<tr>{name}{''.join(cells)}</tr>")
    return (
        '<p class="aside">Rows are true labels, and columns are predicted ones.</p>'
        f'<div class="scroll"><table class="matrix{" large" * (len(names) > 20)}">'
        f"<thead><tr><td></td>{''.join(names)}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _count_cell(count: int, total: int, *, right: bool) -> str:
    if not count:
        return "<td></td>"
    colour = "0 158 115" if right else "213 94 0"
    return f'<td style="background:rgb({colour}/{0.1 + 0.6 * count / total:.2f})">{count}</td>'


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _cell(value: Any) -> str:
    if value is None:
        return "<td></td>"
    if isinstance(value, int | float):
        return f'<td class="number">{value:{",.3f" if isinstance(value, float) else ","}}</td>'
    if isinstance(value, tuple):
        texts = "".join(f"<div dir=auto>{escape(_shortened(str(text)))}</div>" for text in value)
        return f'<td class="quote">{texts}</td>'
    return f"<td>{escape(_shortened(str(value)))}</td>"


def _series(points: Iterable[tuple[str, float, float]]) -> dict[str, list[Point]]:
    series = defaultdict(list)
    for name, x, y in points:
        if math.isfinite(y):
            series[name].append((x, y))
    return series


def _shortened(text: str, most: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= most else text[:most] + "…"
