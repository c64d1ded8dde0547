"""The summed PSS of a process group, without files, seen from outside."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
SAMPLE_SECONDS, WALK_SECONDS = 0.005, 0.5
GONE = (FileNotFoundError, ProcessLookupError)


class GroupMemory:
    """Follows the peak while it is entered.

    Reading PSS walks a process's page tables, which would slow most the arms that hold most. So it
    is read twice a second, and each sample adds how the anonymous memory has changed since then.
    """

    def __init__(self, group: int) -> None:
        self.group = group
        self._others: dict[Path, int] = {}  # For each process, its PSS less its anonymous memory.
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow)
        self._walk()
        self.idle = self.peak = self._sample()

    def _walk(self) -> None:
        self._others.clear()
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(*GONE):
                if os.getpgid(int(folder.name)) == self.group:
                    lines = (folder / "smaps_rollup").read_text().splitlines()[1:]
                    sizes = {name: int(size) << 10 for name, size, _ in map(str.split, lines)}
                    self._others[folder] = sizes["Pss:"] - sizes["Pss_File:"] - sizes["Anonymous:"]

    def _sample(self) -> int:
        total = 0
        for folder, others in self._others.items():
            with suppress(*GONE):
                _, resident, file_backed, *_ = map(int, (folder / "statm").read_text().split())
                total += others + (resident - file_backed) * PAGE_BYTES
        return total

    def _follow(self) -> None:
        walked = time.monotonic()
        while not self._stop.wait(SAMPLE_SECONDS):
            if time.monotonic() - walked > WALK_SECONDS:
                self._walk()
                walked = time.monotonic()
            self.peak = max(self.peak, self._sample())

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
