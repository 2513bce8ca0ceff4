"""`eb.compare`: training tasks together against training each alone."""

from extrabert.comparison.results import Comparison
from extrabert.comparison.runs import compare

__all__ = ["Comparison", "compare"]
