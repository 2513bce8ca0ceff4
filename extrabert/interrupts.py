"""Defer Ctrl-C and SIGTERM until training has reached a point that it can resume from."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self


class Interrupts:
    """Records a signal's number in `received` instead of acting on it. A second Ctrl-C acts at once."""

    def __init__(self, *, hold: bool) -> None:
        self.received = 0
        self._hold = hold and threading.current_thread() is threading.main_thread()
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._hold else ():
            self._earlier[number] = signal.signal(number, self._note) or signal.SIG_DFL
        return self

    def __exit__(self, exception: object, *details: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self.received and exception is None:
            stop(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        # SIGTERM often comes twice, from a scheduler and from torchrun.
        if number == signal.SIGINT:
            signal.signal(number, self._earlier[number])


def stop(number: int) -> NoReturn:
    """End as the signal would have."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
