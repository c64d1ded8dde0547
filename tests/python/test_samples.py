import re
import sys

from support import ROOT, run

SCRIPT = ROOT / "scripts/check_samples.py"

# In a process of its own, like the script: fill_freed is never switched off again.
FAULTY_SAMPLES = """
import ctypes, itertools, sys, torch
sys.path.insert(0, sys.argv[1])
from check_samples import Sample, check, report

def reads_freed_memory():
    address = torch.ones(1024).data_ptr()
    return ctypes.c_float.from_address(address + 2048).value

calls = {
    "stale": reads_freed_memory,
    "nan": lambda: torch.zeros(8) / 0,
    "random": lambda: torch.rand(8),
    "uninitialised": lambda: torch.empty(8),
    "stateful": itertools.count().__next__,
}
sys.exit(report(check([Sample(name, 0, call) for name, call in calls.items()], seed=0)))
"""


def counts_in(printed):
    last_line = printed.splitlines()[-1]
    return {name: int(count) for count, name in re.findall(r"(\d+) ([a-z ]+)", last_line)}


def test_a_slice_of_every_operator_and_module_gives_the_same_bits():
    counts = counts_in(run(sys.executable, SCRIPT, "--seed", 1, "--share", 0.02).stdout)
    assert counts["differing"] == counts["never replayed"] == 0
    assert counts["replayed"] > 900
    assert counts["skipped"] < 30


def test_only_a_read_of_freed_memory_is_a_difference():
    printed = run(sys.executable, "-B", "-c", FAULTY_SAMPLES, SCRIPT.parent, status=1).stdout
    assert "differs: stale[0]" in printed
    assert "two runs without memplan differ: uninitialised (1), stateful (1)" in printed
    counts = counts_in(printed)
    assert (counts["differing"], counts["replayed"]) == (1, 2)


def test_a_sample_that_is_never_replayed_fails_the_check():
    printed = run(sys.executable, SCRIPT, "add", status=1, MEMPLAN_MAX_TRACE_EVENTS="1").stdout
    assert "never replayed: add[0]" in printed
