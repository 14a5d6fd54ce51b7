"""The progress bar of a fit."""

import sys
import threading
import time
from typing import Any, Self

_DISPLAY_DELAY_SECONDS = 3.0


class Progress:
    """Counts iterations. With `enabled=None`, the bar appears only on a terminal, after a delay."""

    def __init__(self, enabled: bool | None, title: str) -> None:
        if enabled is None:
            is_terminal = sys.stderr and sys.stderr.isatty()
            self._display_time = time.monotonic() + _DISPLAY_DELAY_SECONDS if is_terminal else None
        else:
            self._display_time = 0.0 if enabled else None
        self._title, self._keeps_bar = title, bool(enabled)
        self._iteration_count = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, objective: float, run_index: int = 0, run_count: int = 1) -> None:
        """Record one iteration, and draw the bar if it is enabled."""
        self._iteration_count += 1
        if self._display_time is None or time.monotonic() < self._display_time:
            return
        with self._lock:
            if self._bar is None:
                from tqdm.auto import tqdm

                self._bar = tqdm(desc=self._title, unit=" updates", leave=self._keeps_bar)
            self._bar.set_postfix_str(
                f"run {run_index + 1} of {run_count}, objective {objective:.10g}", refresh=False
            )
            self._bar.update(self._iteration_count - self._bar.n)
