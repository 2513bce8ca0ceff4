"""Character offsets that annotation tools and spreadsheets leave slightly wrong."""

from extrabert.data.tables.table import Table


class OffsetMender:
    """Moves a span to where its own text is, if that leaves no doubt, and counts how often."""

    def __init__(self, table: Table) -> None:
        self._table, self._count, self._first = table, 0, 0

    def start_of(self, quoted_text: str, start: int, text: str, number: int) -> int:
        """`start` itself, if it is right or cannot be mended."""
        if start >= 0 and text.startswith(quoted_text, start):
            return start
        # Tools that run in a browser count an emoji as two characters.
        found = len(text.encode("utf-16-le", "replace")[: 2 * start].decode("utf-16-le", "ignore"))
        if not text.startswith(quoted_text, found):
            found = text.find(quoted_text)
            if found < 0 or found != text.rfind(quoted_text):
                return start
        self._count, self._first = self._count + 1, self._first or number
        return found

    def note(self) -> None:
        if self._count:
            place = f"first at {self._table.unit} {self._first}"
            self._table.note(f"mended {self._count:,} offset(s) whose text plainly lies elsewhere; {place}.")
