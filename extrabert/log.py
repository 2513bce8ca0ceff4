"""The library's messages go to the "extrabert" logger: decisions and progress as INFO, and problems as WARNING."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from extrabert.errors import printable

logger = logging.getLogger("extrabert")


class StderrHandler(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # Slow to import, and `--help` does not need it.

        tqdm.write(printable(self.format(record)), file=sys.stderr)


def about(seconds: float) -> str:
    """A duration, no more exactly than it can be foreseen."""
    count, unit = (seconds, "second") if seconds < 90 else (seconds / 60, "minute")
    count, unit = (count, unit) if seconds < 5400 else (seconds / 3600, "hour")
    rounded = max(1, round(count)) if count < 20 else 5 * round(count / 5)
    return f"about {rounded:,} {unit}{'s' * (rounded != 1)}"


@contextmanager
def showing_progress(enabled: bool, handler: logging.Handler | None = None) -> Iterator[None]:
    """Let INFO messages through, and write them to standard error unless the program's own handler shows them."""
    streams = [getattr(each, "stream", None) for each in logging.root.handlers]
    handler, level = handler or StderrHandler(), logger.level
    if enabled:
        logger.setLevel(level or logging.INFO)
        if not (logger.handlers or sys.stderr in streams or sys.stdout in streams):
            logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
