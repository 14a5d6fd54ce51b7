"""Per-thread notification of Python calls through `sys.monitoring`, which coexists with debuggers."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType

_TOOL_IDS = (3, 4, 5, 2, 1, 0)  # By convention, 3 and 4 belong to no kind of tool.
_EVENTS = sys.monitoring.events.PY_START, sys.monitoring.events.PY_RESUME


class _ThreadState(threading.local):
    callback: Callable[[str], None] | None = None


class _SharedTool:
    """A monitoring tool that is registered while any thread uses it. Its events fire in all threads."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._tool_id = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._tool_id = _reserve_tool_id()
                for event in _EVENTS:
                    sys.monitoring.register_callback(self._tool_id, event, _dispatch_event)
                sys.monitoring.set_events(self._tool_id, sum(_EVENTS))
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                sys.monitoring.free_tool_id(self._tool_id)  # This also removes the events and callbacks.


_thread_state, _tool = _ThreadState(), _SharedTool()


@contextmanager
def monitor_calls(callback: Callable[[str], None]) -> Iterator[None]:
    """Pass `callback` the module name of each Python function that this thread starts or resumes.

    An exception from `callback` is raised in that function. A nested context suspends the enclosing one.
    """
    with _tool:
        previous, _thread_state.callback = _thread_state.callback, callback
        try:
            yield
        finally:
            _thread_state.callback = previous


def _reserve_tool_id() -> int:
    for tool_id in _TOOL_IDS:
        with suppress(ValueError):  # The identifier is in use.
            sys.monitoring.use_tool_id(tool_id, "probkit")
            return tool_id
    raise RuntimeError("loading an expression requires a sys.monitoring tool identifier, but all are in use.")


def _dispatch_event(code: CodeType, offset: int) -> None:
    if (callback := _thread_state.callback) is not None:
        callback(sys._getframe(1).f_globals.get("__name__", ""))
