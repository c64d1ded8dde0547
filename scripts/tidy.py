"""Run clang-tidy on every C++ file, given a configured build folder.

Most of its time goes to the headers of LibTorch and other libraries. So the files of one target
are checked as one translation unit, as the build compiles them.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Unit = tuple[list[str], list[Path]]  # compiler flags and source files


def include_flags(command: str) -> list[str]:
    """Only what finds and configures headers: the rest is meant for another compiler."""
    words = shlex.split(command)
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.startswith(("-I", "-D", "-isystem")) or before == "-isystem"
    ]


def units_of(build: Path) -> dict[str, Unit]:
    units: dict[str, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        target = re.findall(r"CMakeFiles/(\w+)\.dir", entry["command"])[0]
        sources = re.findall(r'#include "(/.+\.cpp)"', Path(entry["file"]).read_text())
        units[target] = (
            include_flags(entry["command"]),
            [Path(os.path.normpath(name)) for name in sources],
        )
    # The rest are programs that other builds make: the fuzzers, and the consumer project.
    built = {source for _, sources in units.values() for source in sources}
    every_flag = [flag for flags, _ in units.values() for flag in flags]
    listed = subprocess.check_output(["git", "ls-files", "*.cpp"], cwd=ROOT, text=True).split()
    for source in sorted({ROOT / name for name in listed} - built):
        units[source.stem] = (["-w", *every_flag], [source])
    return units


def check(folder: Path, name: str, unit: Unit) -> bool:
    flags, sources = unit
    joined = folder / f"{name}.cpp"
    joined.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in sources))
    result = subprocess.run(
        [
            "clang-tidy",
            "--quiet",
            f"--config-file={ROOT}/.clang-tidy",
            joined,
            "--",
            "-std=c++20",
            *flags,
        ],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    units = units_of(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda name: check(folder, name, units[name]), units))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
