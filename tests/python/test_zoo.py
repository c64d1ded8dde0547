import copy
import sys

import memplan
import pytest
import torch
from support import QUICK, ROOT, compare, identical, planned_since, run

MODELS = ("mobilenet_v3_small", "ssdlite320", "gpt2_step", "lstm", "dlrm")


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    run(sys.executable, ROOT / "scripts/export_zoo.py", folder, *MODELS)
    return folder


@pytest.mark.parametrize(
    ("name", "optimize"),
    [("mobilenet_v3_small", "none"), ("mobilenet_v3_small", "inference"), ("dlrm", "freeze")],
)
def test_a_repeated_input_is_planned(zoo, tmp_path, name, optimize):
    inputs = ("--inputs", zoo / f"{name}.inputs.pt", "--optimize", optimize)
    arms, results = compare(tmp_path, zoo / f"{name}.pt", *inputs, *QUICK)
    assert arms["memplan"]["outputs"] == "identical"
    assert arms["memplan"]["memplan"]["planned_share"] >= 0.99
    assert len(results["notes"]) == 1  # That it ran in one process, and no finding.


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "lstm", "dlrm"])
def test_an_embedded_model_is_planned_from_its_first_request(zoo, name):
    module, inputs = torch.jit.load(zoo / f"{name}.pt"), torch.load(zoo / f"{name}.inputs.pt")
    embedded = memplan.embed(module, [inputs])
    memory = memplan.embedded_memory(embedded)
    for share in (0.9, 0.99):
        before = memory.stats()
        assert identical(embedded(*inputs), module(*inputs))
        assert planned_since(before, memory) >= share


def test_decoding_with_a_growing_cache(zoo):
    plain = torch.jit.load(zoo / "gpt2_step.pt")
    memory = memplan.memory_of(model := memplan.enable(copy.copy(plain)))
    token, cache = torch.load(zoo / "gpt2_step.inputs.pt")
    cache = cache[..., :4, :].contiguous()
    before = memory.stats()
    for _ in range(200):
        outputs = model(token, cache)
        assert identical(outputs, plain(token, cache))
        token, cache = outputs[0].argmax(2), outputs[1]
    print("planned, warm-up included:", planned_since(before, memory))
    assert planned_since(before, memory) >= 0.9


def test_detection_with_sizes_that_depend_on_data(zoo):
    plain = torch.jit.load(zoo / "ssdlite320.pt")
    memory = memplan.memory_of(model := memplan.enable(copy.copy(plain)))
    torch.manual_seed(0)
    for request in range(16):
        if request == 8:
            before = memory.stats()
        images = [torch.rand(3, 320, 320) * (0.8 + 0.2 * torch.rand(1))]
        assert identical(model(images), plain(images))
        memory.wait_for_plans()
    print("planned:", planned_since(before, memory), memory.stats())
    assert memory.stats().deviations > 0
    assert planned_since(before, memory) >= 0.9
