"""What a part is given: a build, the zoo, and the way to compare arms on them."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Arms = dict[str, Any]

TIMEOUT_SECONDS, SERVICE_TIMEOUT_SECONDS = 900, 240
TCMALLOC, JEMALLOC = "libtcmalloc_minimal.so.4", "libjemalloc.so.2"


def path_with(package_folder: Path) -> str:
    return os.pathsep.join([str(package_folder), *sys.path])


class Bench:
    def __init__(self, build: Path, zoo: Path, rounds: int, only: list[str], seed: int) -> None:
        self.programs, self.zoo, self.rounds = build / "bin", zoo, rounds
        self.python_path, self.only, self.seed = build / "python", only, seed
        self.other_build: dict[str, str] = {}  # The variables that load it, if there is one.
        self.results = build / "benchmark.json"
        self.models = sorted(path.name.split(".")[0] for path in zoo.glob("*.inputs.pt"))

    def chosen(self, names: Iterable[str]) -> list[str]:
        """The rows of a part that were asked for."""
        known = list(names)
        if unknown := [name for name in self.only if name not in known]:
            sys.exit(f"this part has no row {unknown[0]}. It has {', '.join(known)}")
        return self.only or known

    def start(
        self, module: str, *arguments: object, before: tuple[object, ...] = (), **variables: str
    ) -> subprocess.Popen[str]:
        """A module in a fresh process with one intra-op thread, and pipes both ways."""
        return self._start((module, *arguments), variables, before, has_own_group=False)

    def _start(
        self,
        words: Iterable[object],
        variables: Mapping[str, str],
        before: tuple[object, ...],
        has_own_group: bool,
    ) -> subprocess.Popen[str]:
        environment: dict[str, str] = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": path_with(self.python_path),
            **variables,
        }
        command = [str(word) for word in (*before, sys.executable, "-m", *words)]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            text=True,
            start_new_session=has_own_group,
        )

    def python(self, module: str, *arguments: object, **variables: str) -> str:
        """What such a module prints."""
        process = self.start(module, *arguments, before=(), **variables)
        try:
            printed, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return printed

    @contextmanager
    def service(
        self, command: Iterable[Any], variables: Mapping[str, str], before: tuple[object, ...] = ()
    ) -> Iterator[subprocess.Popen[str]]:
        """A module and its arguments, in a process group of its own, of which nothing is left."""
        process = self._start(command, variables, before, has_own_group=True)
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def figures(
        self, command: Iterable[Any], variables: Mapping[str, str], before: tuple[object, ...] = ()
    ) -> Any:
        """The JSON that such a service prints before it ends."""
        with self.service(command, variables, before) as process:
            printed, _ = process.communicate(timeout=SERVICE_TIMEOUT_SECONDS)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return json.loads(printed)

    def memplan(self, *arguments: object) -> Any:
        """Its results. Differing outputs and missed requirements are among them, and no failure."""
        self.results.unlink(missing_ok=True)
        command = (self.programs / "memplan", *arguments, "--json", self.results)
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if not self.results.exists() or "memplan's arm failed" in result.stderr:
            raise RuntimeError(result.stderr.strip())
        return json.loads(self.results.read_text())

    def sample(self, model: str) -> tuple[object, ...]:
        return self.zoo / f"{model}.pt", "--inputs", self.zoo / f"{model}.inputs.pt"

    def compare(self, *arguments: object, threads: int = 1, rounds: int = 0, idle: int = 0) -> Arms:
        method = ("--threads", threads, "--rounds", rounds or self.rounds, "--idle-seconds", idle)
        arms = self.memplan("compare", *arguments, *method)["arms"]
        return {arm["name"]: arm for arm in arms if arm["status"] == "ok"}


def peers_of(arms: Arms) -> list[Any]:
    return [arm for name, arm in arms.items() if "memplan" not in name and name != "default-again"]
