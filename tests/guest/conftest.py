"""Boots each kernel once, and runs the tests' programs in containers there."""

import json
import os
import shlex
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ["MEMPLAN_BIN"])
KERNELS = {"v2": "6.12", "v1": "6.1"}
PLAIN = {"MEMPLAN_ENABLED": "0"}
LIMITED = {"MEMPLAN_MEMORY_LIMIT": "80%"}
LONGEST_SECONDS = 900


class Verdict(NamedTuple):
    lines: list[str]
    status: int
    oom_kill: int
    peak_mib: int

    def outcomes(self):
        assert (self.status, self.oom_kill) == (0, 0), self
        return [line for line in self.lines if line in ("served", "too_large", "busy", "exhausted")]


class Guest:
    def __init__(self, kernel):
        self.machine = subprocess.Popen(
            [HERE.parents[1] / "scripts/guest", kernel],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def shell(self, command):
        """The lines that it prints."""
        watchdog = threading.Timer(LONGEST_SECONDS, self.machine.kill)
        watchdog.start()
        print(f"{command}\necho END OF COMMAND", file=self.machine.stdin, flush=True)
        lines = []
        try:
            for line in self.machine.stdout:
                if line == "END OF COMMAND\n":
                    return lines
                lines.append(line.rstrip())
                print(line, end="")
        finally:
            watchdog.cancel()
        pytest.fail("the guest has ended")

    def contain(self, mebibytes, *command, layout="own", variables=LIMITED):
        variables = variables | {"PYTHONPATH": BIN.parent / "python", "OMP_NUM_THREADS": 1}
        settings = [f"{name}={value}" for name, value in variables.items()]
        words = [HERE / "contain", layout, mebibytes, "env", *settings, *command]
        *lines, verdict = self.shell(shlex.join(map(str, words)))
        return Verdict(lines, **json.loads(verdict))

    def load(self, mebibytes, steps, **options):
        """load.cpp has the steps."""
        return self.contain(mebibytes, BIN / "guest_load", *steps.split(), **options)


@pytest.fixture(scope="session")
def guests():
    running = {}
    yield running
    for guest in running.values():
        guest.machine.communicate("exit\n", timeout=60)


@pytest.fixture
def guest(guests, cgroups):
    """For a test that is parametrised by `cgroups`, as v1 or v2."""
    if cgroups not in guests:
        guests[cgroups] = Guest(KERNELS[cgroups])
    return guests[cgroups]
