"""The pool in a real process: beside NumPy, oneDNN and malloc's heap, and on the real kernel."""

import json
import sys

import pytest
from support import run

PROGRAM = """
import ctypes, gc, json, mmap, resource, time
import memplan, numpy, torch

MB = 1 << 20
MADV_PAGEOUT = 21
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
seen = {}

def megabytes(label):
    line = next(line for line in open("/proc/self/status") if line.startswith(label))
    return int(line.split()[1]) // 1024

def request(memory, size):
    with memory.run():
        return torch.ones(size, dtype=torch.uint8).data_ptr()

def leave_holes_in_the_heap():
    blocks = [ctypes.c_void_p(libc.malloc(1 << 16)) for _ in range(1024)]
    for block in blocks:
        ctypes.memset(block, 1, 1 << 16)
    for index, block in enumerate(blocks):
        if index % 64 != 63:
            libc.free(block)
    return megabytes("RssAnon")

def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()

memory = memplan.ModelMemory(idle_seconds=1000)
for _ in range(3):
    request(memory, 64 * MB)
    memory.wait_for_plans()

def kernel_can_take_the_pages():
    start = request(memory, 64 * MB)
    before = megabytes("RssAnon")
    libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(64 * MB), MADV_PAGEOUT)
    return before - megabytes("RssAnon") >= 56

scratch = mmap.mmap(-1, 4 * MB, mmap.MAP_PRIVATE)
try:
    scratch.write(bytes(4 * MB))
    scratch.madvise(25)  # MADV_COLLAPSE
    assert "[never]" not in open("/sys/kernel/mm/transparent_hugepage/enabled").read()
except (OSError, AssertionError):
    seen["taken"] = None
else:
    seen["taken"] = soon(kernel_can_take_the_pages)

memory.trim()
for name, label in ("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData"):
    kind = getattr(resource, name)
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, ((megabytes(label) + 96) * MB, limits[1]))
    request(memory, 64 * MB)
    try:
        seen[name] = numpy.empty(64 * MB, numpy.uint8).nbytes // MB
    except MemoryError:
        seen[name] = 0
    resource.setrlimit(kind, limits)

before = leave_holes_in_the_heap()
memory.trim()
seen["trimmed"] = before - megabytes("RssAnon")
other = memplan.ModelMemory(idle_seconds=0.1)
before = leave_holes_in_the_heap()
del memory
gc.collect()
seen["dropped"] = soon(lambda: before - megabytes("RssAnon") > 48)

if torch.backends.mkldnn.is_available() and hasattr(torch._C, "_set_default_mobile_cpu_allocator"):
    rows = torch.ones(MB)
    with other.run():
        kept = rows.to_mkldnn()
    held = other.stats().pool_used_bytes
    torch._C._set_default_mobile_cpu_allocator()
    del kept
    seen["mobile"] = [held, other.stats().pool_used_bytes, (rows + rows).sum().item()]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen():
    return json.loads(run(sys.executable, "-c", PROGRAM).stdout)


def test_the_kernel_can_take_the_pages_that_a_request_has_freed(seen):
    if seen["taken"] is None:
        pytest.skip("without huge pages, so few free pages are offered only in a small container")
    assert seen["taken"]


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_numpy_gets_the_addresses_that_a_request_has_freed(seen, limit):
    assert seen[limit] == 64


def test_the_heap_is_trimmed_on_request_and_once_a_model_has_gone(seen):
    assert seen["trimmed"] > 48
    assert seen["dropped"]


def test_a_tensor_of_onednn_can_be_freed_after_a_switch_to_the_mobile_allocator(seen):
    if "mobile" not in seen:
        pytest.skip("this torch has no oneDNN, or cannot switch allocators from Python")
    assert seen["mobile"] == [4 << 20, 0, 2 << 20]
