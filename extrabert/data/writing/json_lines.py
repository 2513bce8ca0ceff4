"""JSON Lines. A record that was read from JSON keeps its own keys and numbers."""

from typing import IO

from extrabert.data.tables.table import RecordCells, Table
from extrabert.data.writing.cells import Rows, as_json, distinct


class JsonLines:
    def __init__(self, table: Table, stream: IO[str]) -> None:
        self.table, self.stream = table, stream

    def write(self, rows: Rows) -> None:
        header = self.table.header or [str(position) for position in range(self.table.width)]
        names = distinct([*header, *rows[0][1]])
        own_names, added_names = names[: len(header)], names[len(header) :]
        for cells, added in rows:
            own = cells.record if isinstance(cells, RecordCells) else dict(zip(own_names, cells, strict=False))
            self.stream.write(as_json({**own, **dict(zip(added_names, added.values(), strict=True))}) + "\n")
        self.stream.flush()
