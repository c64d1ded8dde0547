"""What a service without memplan bounds its memory with."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A semaphore that serves in order of arrival, which Python's own does not."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def take(self) -> Iterator[None]:
        own = threading.Event()
        with self._lock:
            self._free -= 1
            own.set() if self._free >= 0 else self._waiting.append(own)
        own.wait()
        try:
            yield
        finally:
            with self._lock:
                self._free += 1
                if self._waiting:
                    self._waiting.popleft().set()
