"""Run one program of the part `costs` in one arm, in this process, and print its result as JSON.

PYTHONPATH must hold scripts and BUILD/python. tcmalloc's arm needs it in LD_PRELOAD.
"""

import argparse
import ctypes
import json
from dataclasses import asdict

import torch

from benchmarks.costs.arms import PRELOADS
from benchmarks.costs.programs import PROGRAMS
from benchmarks.costs.service import Service


def malloc_is_from(library: str) -> bool:
    """The loader only warns about a library that it cannot preload, so compare the symbols."""
    try:
        libraries = ctypes.CDLL(None), ctypes.CDLL(library)
    except OSError:
        return False
    in_use, wanted = (ctypes.cast(each.malloc, ctypes.c_void_p).value for each in libraries)
    return in_use == wanted


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    parser.add_argument("program", choices=PROGRAMS, metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("arm", choices=PRELOADS)
    arguments = parser.parse_args()
    malloc = PRELOADS[arguments.arm] or "libc.so.6"
    if not malloc_is_from(malloc):
        parser.error(f"malloc is not from {malloc}: check LD_PRELOAD")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    service = Service(planned=arguments.arm == "memplan")
    PROGRAMS[arguments.program](service)
    print(json.dumps(asdict(service.result()), indent=2))


if __name__ == "__main__":
    main()
