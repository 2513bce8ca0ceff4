"""The sizes past which input is refused."""

FIELD_CHARACTERS = 10_000_000
UNPACKED_BYTES = 2 * 1024**3
SHEET_CELLS = 100_000_000
NESTING = 100
CLASSES = 10_000


def too_large(name: str) -> str:
    return f"{name} unpacks to more than {UNPACKED_BYTES // 1024**3} GiB. Split it, or give it as a plain text file."
