"""Frees the tensors that a handled refusal leaves in a reference cycle.

A framework's future and the error's traceback often hold each other, and with them the handler's
inputs. Python collects by the count of objects, so an idle process would keep that room for ever.
"""

import gc
import os
import threading
import time
import weakref
from contextlib import suppress

from memplan._library import native

# Nothing tells when an error has been handled. The first is less than the queue waits for memory to
# come back, and after the second the program is taken to keep the error on purpose.
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_HANDLE = 0.1, 3.0
_BYTES_WORTH_COLLECTING = 4 << 20
_SHARE_OF_TIME = 0.1  # A collection stops all of Python's threads.


class _Collector:
    def __init__(self) -> None:
        self._errors: weakref.WeakSet[BaseException] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._until: float | None = None  # None while no thread looks.
        self._bytes_in_use = 0  # Of tensors outside requests that a collection did not free.

    def follow(self, error: BaseException) -> None:
        with self._lock:
            self._errors.add(error)
            with suppress(RuntimeError):  # The interpreter is ending, or has no thread to give.
                if self._until is None:
                    threading.Thread(target=self._look, name="memplan", daemon=True).start()
                self._until = time.monotonic() + _SECONDS_TO_HANDLE

    def _goes_on(self) -> bool:
        with self._lock:
            if not self._errors or time.monotonic() > (self._until or 0):
                self._until = None
            return self._until is not None

    def _look(self) -> None:
        pause, left = _SECONDS_BETWEEN_LOOKS, self._bytes_in_use
        while self._goes_on():
            time.sleep(pause)
            held = native.bytes_outside_requests()
            left, self._bytes_in_use = min(left, held), min(self._bytes_in_use, held)
            if self._errors and held >= self._bytes_in_use + _BYTES_WORTH_COLLECTING:
                start = time.monotonic()
                gc.collect()
                pause = max((time.monotonic() - start) / _SHARE_OF_TIME, _SECONDS_BETWEEN_LOOKS)
                left = native.bytes_outside_requests()
        self._bytes_in_use = left


_collector = _Collector()
os.register_at_fork(after_in_child=lambda: vars(_collector).update(vars(_Collector())))


def collect_when_handled(error: BaseException) -> None:
    if native.has_limit():
        _collector.follow(error)
