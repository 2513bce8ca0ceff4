"""Lists and dicts in the cells of a CSV file, where pandas writes them as Python source."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from extrabert.data.cells import is_list

_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+\.?\d*|True|False"""
# numpy leaves the commas out, and Python would then join neighbouring strings.
_WITHOUT_COMMAS = re.compile(rf"\[\s*(?:(?:{_ITEM})\s+)+(?:{_ITEM})\s*\]", re.S)


class _ArraysAsLists(ast.NodeTransformer):
    """Inside a dict, numpy writes `array(['a'], dtype=object)`."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return node.args[0] if getattr(node.func, "id", None) == "array" and node.args else node


def parse_literal(cell: Any) -> Any:
    """The list or dict that the cell spells, or else the cell."""
    if not (isinstance(cell, str) and re.fullmatch(r"\[.*\]|\{.*\}", source := cell.strip(), re.S)):
        return cell
    if _WITHOUT_COMMAS.fullmatch(source):
        source = f"[{','.join(re.findall(_ITEM, source, re.S))}]"
    try:
        tree = ast.parse(source, mode="eval")
        return ast.literal_eval(_ArraysAsLists().visit(tree) if "array" in source else tree)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def are_lists(cells: Sequence[Any]) -> bool:
    """Written lists of numbers that all have one length, such as [0, 10], may as well be the names of ranges."""
    values = list(map(parse_literal, cells))
    if not (cells and all(map(is_list, values))):
        return False
    numbers = all(isinstance(part, int | float) for value in values for part in value)
    return not (isinstance(cells[0], str) and numbers and len(set(map(len, values))) == 1 and len(values[0]) in (1, 2))
