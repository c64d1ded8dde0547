"""spill, the limit before the first request, and NumPy's arrays."""

import sys
import textwrap

import pytest
from support import QUICK, cli, compare
from test_limit import program

SAMPLER = """
samples = [0]
def sample():
    while True:
        samples[0] = max(samples[0], status("RssAnon"))
        time.sleep(0.002)
threading.Thread(target=sample, daemon=True).start()
torch.set_grad_enabled(False)
"""


def spilling(text):
    """The program must keep to the limit."""
    ending = "\nassert samples[0] <= limit, samples[0] - limit\n"
    return program(SAMPLER + textwrap.dedent(text) + ending)


def test_an_input_of_several_times_the_room_finishes_with_the_same_bits():
    result = spilling("""
        x = torch.linspace(-1, 1, 10_000)
        model = memplan.enable(Outer(), memory_limit=limit, spill="2G")
        output = model(x)
        memory = memplan.memory_of(model)
        assert memory.stats().spill_peak_bytes > 700 << 20
        assert memory.stats().spilled_bytes == 0
        assert memory.explain().requests[-1].state == "spilled"
        assert [finding.kind for finding in memory.explain()] == ["spilled"]
        assert "memplan_spill_peak_bytes" in memplan.prometheus_metrics()
        assert "spill is 2048" in refusal(model, torch.ones(30_000))
        print(output.item())
    """)
    assert result.stdout == program("print(Outer()(torch.linspace(-1, 1, 10_000)).item())").stdout
    assert result.stderr.count("tensors are spilled to") == 1


def test_a_model_loads_beside_a_checkpoint_that_it_does_not_fit_beside(tmp_path):
    model = "torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(9)))"
    path = str(tmp_path / "weights.pt")
    ending = "\nprint(model(torch.ones(2048)).sum().item())"
    saved = program(f"model = {model}; torch.save(model.state_dict(), {path!r})" + ending)
    loaded = spilling(
        f"model = {model}\n"
        "memplan.enable(model, memory_limit=limit, spill='1G')\n"
        f"model.load_state_dict(torch.load({path!r}))\n"
        "assert memplan.memory_of(model).stats().spill_peak_bytes > 0" + ending
    )
    assert loaded.stdout == saved.stdout


def test_scores_that_are_enlarged_in_numpy_are_stopped_or_spilled():
    spilling("""
        import numpy as np
        def enlarge():
            with memory.request(8):
                scores = Outer()(torch.ones(8)).numpy() * np.ones((40, 40, 40), np.float32)
                return float(scores.repeat(12, 0).repeat(12, 1).repeat(12, 2)[::7].sum(dtype=float))
        memory = memplan.ModelMemory(memory_limit=limit)
        try:
            enlarge()
        except MemoryError as error:
            assert (error.reason, "With spill" in str(error)) == ("too_large", True)
            assert isinstance(error, memplan.MemoryLimitError)
        else:
            raise AssertionError("it was served")
        memory = memplan.ModelMemory(memory_limit=limit, spill="1G")
        assert enlarge() == 64 * 69 * 480 * 480
        assert memory.stats().spill_peak_bytes > 400 << 20
    """)


def test_arrays_are_zeroed_resized_and_outlive_the_limit():
    program("""
        import io, numpy as np
        memory = memplan.ModelMemory(memory_limit=limit)
        for _ in range(2):  # While loading, and then from the pool.
            for _ in range(3):
                zeros = np.zeros(1_000_003, np.uint16)
                assert not zeros.any()
                zeros[:] = 7
            grown = np.arange(10.0)
            grown.resize(2_000_000, refcheck=False)
            assert grown.sum() == 45
            grown.resize(5, refcheck=False)
            assert np.fromiter(range(400_000), np.int64).sum() == 399_999 * 200_000
            with memory.request():
                pass
        del memory
        assert (grown.sum(), zeros.min(), np.ones(1 << 20).sum()) == (10, 7, 1 << 20)
    """)


def test_the_limit_holds_before_any_call():
    program("""
        import numpy as np, pytest
        model = memplan.enable(Outer(), memory_limit=limit)
        assert "outside any request" in refusal(torch.ones, 190 << 20)
        pytest.raises(MemoryError, np.ones, 95 << 20)
        kept = [torch.ones(10 << 20) for _ in range(4)]
        refusal(torch.ones, 15 << 20)
        assert status("VmHWM") - status("RssFile") <= limit
    """)


def test_after_fork_neither_process_sees_the_others_writes():
    program("""
        memory = memplan.ModelMemory(memory_limit=limit, spill="1G")
        large, (wait, go) = torch.ones(60 << 20), os.pipe()
        assert memory.stats().spilled_bytes > 0
        if os.fork() == 0:
            os.read(wait, 1)
            is_intact = large.min() == large.max() == 1
            large.fill_(3)
            os._exit(0 if is_intact else 1)
        large.fill_(2)
        os.write(go, b".")
        assert os.wait()[1] == 0
        assert large.min() == large.max() == 2
    """)


NO_FORWARD = "import torch; print(torch.ones(150 << 20).add(1).sum(dtype=torch.float32).item())"


def test_exec_covers_a_program_that_calls_no_model():
    limit = ("--memory-limit", "500M")
    refused = cli("exec", *limit, "--", sys.executable, "-c", NO_FORWARD, status=1)
    assert "MemoryLimitError" in refused.stderr
    result = cli("exec", *limit, "--spill", "2G", "--", sys.executable, "-c", NO_FORWARD)
    assert float(result.stdout) == pytest.approx(300 << 20)
    assert "were on the disk" in result.stderr


def test_exec_behind_a_launcher_whose_sitecustomize_calls_no_other(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('instrumented')")
    launcher = ("sh", "-c", f'PYTHONPATH={tmp_path}:$PYTHONPATH exec "$@"', "-")
    text = "import torch; torch.nn.ReLU()(torch.ones(1))"
    result = cli("exec", "--memory-limit", "1G", "--", *launcher, sys.executable, "-c", text)
    assert result.stdout == "instrumented\n"
    assert "ReLU.forward: 1 runs" in result.stderr


def test_compare_takes_the_option(model, tmp_path):
    arms, _ = compare(tmp_path, model, "--input", "1,3,32,32", *QUICK, "--spill", "1G")
    assert arms["memplan"]["outputs"] == "identical"
    assert arms["memplan"]["memplan"]["stats"]["limit_bytes"] > 0


def test_numpys_use_that_levels_off_is_not_extrapolated():
    program("""
        import numpy as np
        memory = memplan.ModelMemory(memory_limit=limit)
        def transcribe(seconds):
            with memory.request(seconds):
                return sum(np.ones(min(120, seconds - start) << 16).sum()
                           for start in range(0, seconds, 120))
        for seconds in 10, 20, 40, 80, 100, 3600:
            assert transcribe(seconds) == seconds << 16
    """)
