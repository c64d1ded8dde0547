"""Compile each C++ file by itself and run clang-tidy on it, given a configured build folder.

The build joins a target's files into one, which hides a missing include. This does not.

Most of a file's time goes to the headers of other libraries, so files share precompiled ones. A
file is given only headers that it includes anyway, so that hides no missing include either.
"""

import argparse
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILER = ["clang++", "-std=c++20", "-w"]
# Precompiling headers takes as long as reading them this many times.
COST_OF_PRECOMPILING = 2

Flags = dict[Path, list[str]]
Names = frozenset[str]  # Of headers, as they are written between < and >.


def flags_by_source(build: Path) -> Flags:
    """Only those that find and configure headers: the rest are meant for another compiler."""
    flags: Flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        for name in re.findall(r'#include "(/.+\.cpp)"', Path(entry["file"]).read_text()):
            flags[Path(os.path.normpath(name))] = [
                word for word in words if word.startswith(("-I", "-D", "-isystem"))
            ]
    # The rest are programs that other builds make: the fuzzers, and the consumer project.
    every_flag = all_of(flags)
    listed = subprocess.check_output(["git", "ls-files", "*.cpp"], cwd=ROOT, text=True).split()
    return {ROOT / name: flags.get(ROOT / name, every_flag) for name in listed}


def all_of(flags: Flags) -> list[str]:
    return list(dict.fromkeys(itertools.chain(*flags.values())))


def headers_read_by(flags: Flags, folder: Path) -> dict[Path, set[str]]:
    """A file that cannot be preprocessed reads none. Its own check will say why."""
    database = folder / "scan.json"
    entries = [
        {"directory": str(folder), "file": str(file), "arguments": [*COMPILER, *own, str(file)]}
        for file, own in flags.items()
    ]
    database.write_text(json.dumps(entries))
    command = ["clang-scan-deps", f"-compilation-database={database}"]
    rules = subprocess.run(command, capture_output=True, text=True).stdout
    read: dict[Path, set[str]] = {file: set() for file in flags}
    for rule in rules.replace("\\\n", "").splitlines():
        _, file, *headers = re.split(r"(?<!\\) +", rule.strip())
        read[Path(file.replace("\\ ", " "))] = set(headers)
    return read


def outside_headers(flags: Flags, folder: Path) -> dict[str, set[str]]:
    """For each header of another library that the project names, all the files that it reads."""
    command = ["git", "grep", "-hoP", r"^#include <\K(?!memplan/)[^>]+", "*.h", "*.cpp"]
    names = sorted(set(subprocess.check_output(command, cwd=ROOT, text=True).split()))
    probes = {name: folder / f"probe_{index}.cpp" for index, name in enumerate(names)}
    for name, probe in probes.items():
        probe.write_text(f"#include <{name}>\n")
    read = headers_read_by(dict.fromkeys(probes.values(), all_of(flags)), folder)
    return {name: read[probe] for name, probe in probes.items() if read[probe]}


def choose_shared(included: dict[Path, Names], outside: dict[str, set[str]]) -> dict[Path, Names]:
    """Which headers each file gets precompiled. It adds the set that saves most, while any does."""

    @cache
    def size_of(names: Names) -> int:
        return len(set().union(*(outside[name] for name in names)))

    candidates = {a & b for a, b in itertools.combinations(set(included.values()), 2)}
    users = {
        names: [file for file, own in included.items() if names <= own]
        for names in sorted(candidates, key=sorted)
    }
    chosen = dict.fromkeys(included, Names())

    def saving_of(names: Names) -> int:
        saved = sum(max(size_of(names) - size_of(chosen[file]), 0) for file in users[names])
        return saved - COST_OF_PRECOMPILING * size_of(names)

    while saving_of(best := max(users, key=saving_of)) > 0:
        for file in users[best]:
            chosen[file] = max(chosen[file], best, key=size_of)
    return chosen


def precompile(header: Path, names: Names, flags: list[list[str]]) -> list[str]:
    """Returns the flags that use it, given those of the files that will."""
    header.write_text("".join(f"#include <{name}>\n" for name in sorted(names)))
    common = [flag for flag in flags[0] if all(flag in others for others in flags)]
    options = ["-c", "-xc++-header", "-fpch-instantiate-templates", "-o", f"{header}.pch"]
    subprocess.run([*COMPILER, *common, *options, header], check=True)
    return ["-include-pch", f"{header}.pch"]


def check(source: Path, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *COMPILER[1:], *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build.resolve()
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    flags = flags_by_source(build)
    outside = outside_headers(flags, folder)
    included = {
        file: Names(name for name, files in outside.items() if files <= read)
        for file, read in headers_read_by(flags, folder).items()
    }
    shared = choose_shared(included, outside)
    sets = sorted(set(shared.values()), key=sorted)

    def precompile_set(names: Names) -> list[str]:
        its_flags = [flags[file] for file in flags if shared[file] == names]
        return precompile(folder / f"shared_{sets.index(names)}.h", names, its_flags)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        use = dict(zip(sets, pool.map(precompile_set, sets), strict=True))
        passed = list(pool.map(lambda file: check(file, flags[file] + use[shared[file]]), flags))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files compile by themselves and are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
