"""The rows of a labelled table that are no examples."""

from collections.abc import Callable, Iterable, Sequence

from extrabert.data.table import Table
from extrabert.errors import require


def wanted_rows(
    table: Table,
    numbers: Sequence[int],
    has_label: Iterable[bool],
    has_text: Iterable[bool],
    is_total: Callable[[int], bool],
) -> list[bool]:
    """Whether to keep each row. The table's notes say why others go. `is_total` is asked about the last one's index."""
    wanted = [True] * len(numbers)

    def leave_out(indices: Sequence[int], fault: str) -> None:
        for index in indices:
            wanted[index] = False
        if indices:
            rows = f"1 row with {fault}, at" if len(indices) == 1 else f"{len(indices):,} rows with {fault}, first at"
            table.notes.append(f"{table.name}: left out {rows} {table.unit} {numbers[indices[0]]}.")

    leave_out([index for index, has in enumerate(has_label) if not has], "no label")
    leave_out([index for index, has in enumerate(has_text) if wanted[index] and not has], "no text")
    last = next((index for index in reversed(range(len(wanted))) if wanted[index]), None)
    if last is not None and is_total(last):
        leave_out([last], "a column's total")
    require(any(wanted), f"{table.name}: every labelled row has an empty text. Choose another column with text=.")
    return wanted
