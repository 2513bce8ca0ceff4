"""Draw the first table of results.md: `python docs/make_picture.py`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent

table = re.search(r"^\|.*(\n\|.*)+", (DOCS / "results.md").read_text("utf-8"), re.M)[0]
header, _, *rows = (re.sub(r"[*`]", "", line).strip("| ").split(" | ") for line in table.splitlines())
figure = Figure((12, 0.4 * len(rows) + 0.9), layout="constrained")
for column, axes in enumerate(figure.subplots(1, len(header) - 1, sharey=True), 1):
    scores = [float(row[column]) for row in rows]
    axes.axvline(scores[0], color="0.7", linestyle="--", zorder=0)
    axes.scatter(scores, [row[0] for row in rows], color=["0.4"] + ["tab:blue"] * (len(rows) - 1))
    for place, score in enumerate(scores):
        axes.annotate(f"{score:.3f}", (score, place), (6, -3), textcoords="offset points", fontsize=9)
    axes.set(xlim=(min(scores) - 0.02, max(scores) + 0.05), ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(header[column], fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images/results.png", dpi=90)
