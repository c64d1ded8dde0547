import os
import re
import signal
import subprocess
import sys

from support import BIN, cli, run

TWO_MODELS = """
import sys, torch
first, second = torch.jit.load(sys.argv[1]), torch.jit.load(sys.argv[1])
inputs = torch.load(sys.argv[2])
with torch.no_grad():
    for _ in range(4000):
        print(first(*inputs).tolist(), second(inputs[0] * 2).tolist())
"""


def planned_shares(summary):
    return [float(share) for share in re.findall(r"forward: .* ([\d.]+)% of bytes", summary)]


def test_a_cpp_program(model):
    command = (BIN / "unaware", model, model.with_name("inputs.pt"))
    result = cli("exec", "--", *command)
    assert result.stdout == run(*command).stdout
    assert planned_shares(result.stderr)[0] >= 95


def test_a_python_program_with_two_models(model):
    command = (sys.executable, "-c", TWO_MODELS, model, model.with_name("inputs.pt"))
    result = cli("exec", "--", *command)
    assert result.stdout == run(*command).stdout
    assert [share >= 95 for share in planned_shares(result.stderr)] == [True, True]


def test_a_deleted_model_gives_up_its_weights(model):
    program = """
import sys, torch
from torch.multiprocessing.reductions import StorageWeakRef
module = torch.jit.load(sys.argv[1])
with torch.no_grad():
    module(torch.ones(1, 3, 8, 8))
weight = StorageWeakRef(module.stem.weight.untyped_storage())
del module
import gc; gc.collect()
print(weight.expired())
"""
    assert cli("exec", "--", sys.executable, "-c", program, model).stdout == "True\n"


def test_a_program_without_libtorch_keeps_its_words_and_status():
    result = cli("exec", "--", "sh", "-c", 'echo "$@"; exit 7', "-", "--help", "[a,b]", status=7)
    assert result.stdout == "--help [a,b]\n"
    assert "no shared LibTorch" in result.stderr
    assert "cannot run" in cli("exec", "--", "/no/such/program", status=127).stderr


def test_signals_pass_both_ways():
    command = [BIN / "memplan", "exec", "--", "sh", "-c", "echo ready; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_another_libtorch_is_left_alone(tmp_path):
    compiler = os.environ.get("CXX", "c++")
    (tmp_path / "c10.cpp").write_text("namespace c10 { void* GetCPUAllocator() { return 0; } }")
    (tmp_path / "main.cpp").write_text(
        "namespace c10 { void* GetCPUAllocator(); } int main() { return !!c10::GetCPUAllocator(); }"
    )
    run(compiler, "-shared", "-fPIC", tmp_path / "c10.cpp", "-o", tmp_path / "libc10.so")
    run(compiler, tmp_path / "main.cpp", tmp_path / "libc10.so", "-o", tmp_path / "main")
    assert "the program has another" in cli("exec", "--", tmp_path / "main").stderr
