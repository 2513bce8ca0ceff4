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
