"""The sizes past which input is refused."""

import os
from typing import IO

FIELD_CHARACTERS = 10_000_000
UNPACKED_BYTES = 2 * 1024**3
# Real tables shrink far less than this. It applies only past the second size, below which anything fits in memory.
COMPRESSION_RATIO, BYTES_AT_ANY_RATIO = 200, 128 * 1024**2
SHEET_CELLS = 100_000_000
# A sheet is unpacked as a full grid, so one stray cell far away would take memory for all the cells between.
CELLS_FOR_EACH_FILLED_ONE, CELLS_HOWEVER_EMPTY = 100, 2_000_000
NESTING = 100
CLASSES = 10_000


def max_unpacked_bytes(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return min(UNPACKED_BYTES, max(BYTES_AT_ANY_RATIO, COMPRESSION_RATIO * size))


def too_large(name: str, most: int) -> str:
    return (
        f"{name} unpacks to more than {most // 1024**2:,} MiB, the limit for a file of its size. "
        "Split it, or give it as a plain text file."
    )
