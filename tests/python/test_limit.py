"""Each program has a process of its own: a limit applies to a whole one."""

import re
import sys
import textwrap

import pytest
import torch
from support import QUICK, ROOT, cli, compare, run

PRELUDE = """
import os, signal, threading, time
from concurrent.futures import ThreadPoolExecutor
import memplan, torch, torchscript

def status(field):
    return next(int(l.split()[1]) << 10 for l in open("/proc/self/status") if l.startswith(field))

class Outer(torch.nn.Module):
    def forward(self, x):
        return (x[:, None] * x).relu().sum()

def refusal(call, *inputs):
    try:
        call(*inputs)
    except memplan.MemoryLimitError as error:
        return str(error)
    raise AssertionError("it was served")

def hold_a_run(memory):
    started, done = threading.Event(), threading.Event()
    def hold():
        with memory.run():
            started.set()
            while not done.is_set():
                pass
    threading.Thread(target=hold, daemon=True).start()
    started.wait()
    return done

def until_queued(memory):
    while memory.stats().queue_length == 0:
        time.sleep(0.01)

limit = status("RssAnon") + (200 << 20)
"""


def program(text, **variables):
    return run(sys.executable, "-c", PRELUDE + textwrap.dedent(text), **variables)


def test_a_crowd_stays_under_the_kernels_high_water_mark():
    program("""
        model = memplan.enable(Outer(), memory_limit=limit)
        requests = [torch.ones(3900 - n if n % 3 == 0 else 99 + n) for n in range(60)]
        with ThreadPoolExecutor(8) as clients:
            sums = list(clients.map(model, requests))
        assert status("VmHWM") - status("RssFile") <= limit
        assert all(torch.equal(a, Outer()(x)) for a, x in zip(sums, requests))
        assert memplan.memory_of(model).stats().waits > 0
        assert "for 20000, which needs 31" in refusal(model, torch.ones(20000))
        assert model(torch.ones(10)) == 100
    """)


@pytest.mark.parametrize("malloc", ["libtcmalloc_minimal.so.4", "libjemalloc.so.2"])
def test_a_spike_that_a_preloaded_malloc_keeps_refuses_nothing(malloc):
    text = """
        model = memplan.enable(Outer(), memory_limit=limit)
        bytearray(b"1") * limit
        assert model(torch.ones(10)) == 100
    """
    program(text, LD_PRELOAD=malloc, MALLOC_CONF="dirty_decay_ms:-1,oversize_threshold:0")


def test_a_refusal_inside_torchscript_keeps_its_type():
    program("""
        graph = torch.jit.trace(Outer(), torch.ones(3))
        model = memplan.enable(graph, memory_limit=float(limit), max_concurrent_runs=None)
        message = refusal(model, torch.ones(20000))
        assert message.startswith("memplan refused") and "\\n" not in message
        assert issubclass(memplan.MemoryLimitError, RuntimeError)
    """)


def test_ctrl_c_ends_a_wait():
    program("""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        memory = memplan.ModelMemory(max_concurrent_runs=1)
        done = hold_a_run(memory)
        def interrupt():
            until_queued(memory)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            with memory.run():
                raise AssertionError("it started")
        except KeyboardInterrupt:
            assert memory.stats().queue_length == 0
        done.set()
        with memory.run():
            pass
    """)


def test_an_allocation_that_waits_lets_go_of_the_gil():
    program("""
        memory = memplan.ModelMemory(memory_limit=limit)
        for _ in range(3):
            with memory.run():
                torch.ones(10_000)
            memory.wait_for_plans()
        holds = threading.Event()
        def hold():
            with memory.run():
                block = torch.empty(120 << 20, dtype=torch.uint8)
                holds.set()
                until_queued(memory)
                del block
        threading.Thread(target=hold).start()
        holds.wait()
        with memory.run():
            torch.tensor([[0] * 4000] * 4000)  # This keeps the GIL.
        assert (memory.stats().waits, memory.stats().refusals) == (1, 0)
    """)


def test_a_child_of_fork_does_not_wait_for_its_parents_runs():
    program("""
        memory = memplan.ModelMemory(max_concurrent_runs=1, max_wait_seconds=0)
        done = hold_a_run(memory)
        assert "max_concurrent_runs" in refusal(memory.run().__enter__)
        if os.fork() == 0:
            with memory.run():
                os._exit(0)
        assert os.wait()[1] == 0
        done.set()
    """)


def test_kernel_cache_bounds_onednn_or_says_that_it_is_too_late():
    convolve = """
        for length in range(100, 160):
            torch.conv1d(torch.ones(2, 8, length), torch.ones(8, 8, 3))
        mappings = [line.split() for line in open("/proc/self/maps")]
        spans = [words[0].split("-") for words in mappings if "x" in words[1] and len(words) == 5]
        print(sum(int(end, 16) - int(begin, 16) for begin, end in spans))
    """
    bound = "\n        memplan.ModelMemory(kernel_cache=8)\n"
    other_code = """
        for width in range(8, 600, 8):
            torch.nn.EmbeddingBag(10, width)(torch.zeros(2, 3, dtype=torch.long))
    """
    early, late = program(other_code + bound + convolve), program(convolve + bound)
    assert 4 * int(early.stdout) < int(late.stdout)
    assert "too late" in late.stderr
    assert "memplan" not in early.stderr


def test_an_embedded_model_takes_its_limit_from_the_environment():
    text = f"""
        model = torch.jit.load({str(ROOT / "tests/fixtures/embedded_v2.pt")!r})
        model(torch.ones(2, 100, 8))
        model(torch.ones(2, 50_000, 8))
    """
    assert (
        "memplan refused a request for 2,50000,8"
        in program(text, status=1, MEMPLAN_MEMORY_LIMIT="1G").stderr
    )


def test_exec_refuses_a_request_and_goes_on(model):
    text = f"""
        import torch, torchscript
        torch.set_grad_enabled(False)
        model = torch.jit.load({str(model)!r})
        for side in *range(20, 30), 50_000, 30:
            try:
                model(torch.ones(1).expand(1, 3, side, side))
            except RuntimeError as error:
                print(side, "memplan refused" in str(error))
    """
    command = ("exec", "--", sys.executable, "-c", textwrap.dedent(text))
    result = cli(*command, MEMPLAN_MEMORY_LIMIT="1G")
    assert result.stdout == "50000 True\n"
    assert "1 refusals" in result.stderr


def test_compare_limits_only_memplans_arm_and_shows_the_waits(model, tmp_path):
    load = (model, "--input", "2,3,200,200", "--workers", 6, *QUICK)
    arms, _ = compare(tmp_path, *load, "--memory-limit", "2G", "--max-concurrent-runs", 1)
    assert arms["memplan"]["outputs"] == "identical"
    assert arms["memplan"]["memplan"]["stats"]["limit_bytes"] == 2 << 30
    assert arms["memplan"]["memplan"]["wait_seconds_per_request"] > 0
    assert "memory_limit is 'lots'" in cli("compare", *load, "--memory-limit=lots", status=1).stderr


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")
def test_the_function_that_frees_mkls_buffers_is_found():
    program = "import memplan"
    bindings = run(sys.executable, "-c", program, LD_DEBUG="bindings").stderr
    assert re.search(r"libmemplan_allocator.* symbol `mkl_\w*thread_free_buffers", bindings, re.I)
