"""What users have stored opens, whole."""

import collections
import copy
import dataclasses
import json
import types

import memplan
import pytest
import torch
from support import ROOT

FIXTURES = ROOT / "tests/fixtures"


def check_model(model, name="stored"):
    memory = memplan.memory_of(model)
    assert type(model).__module__.startswith("torch.nn")
    assert model(torch.ones(1, 2)).item() == 3
    assert (memory.stats().runs, memory.explain().name) == (1, name)
    assert memplan.memory_of(copy.deepcopy(model)).explain().name == name
    return memory


def open_enabled(path):
    check_model(torch.load(path, weights_only=False))


def open_wrapped(path):
    assert len(check_model(torch.load(path, weights_only=False)).plans()) == 1


def open_wrapped_child(path):
    parent = torch.load(path, weights_only=False)
    check_model(parent[0], "Linear")  # It had no plans, and only those held its name.
    assert list(parent.state_dict()) == ["0.weight", "0.bias"]


def open_memory(path):
    memory = torch.load(path, weights_only=False)
    for one in memory, copy.deepcopy(memory):
        assert ([plan.inputs for plan in one.plans()], one.explain().name) == (["1,2"], "stored")


def open_embedded(path):
    assert memplan.embedded_memory(torch.jit.load(path)).plans()


def open_plans(path):
    result = memplan.ModelMemory(log_level="off").load(path)
    assert result.loaded + len(result.skipped) == len(json.loads(path.read_text())["plans"])


OPENERS = {
    "enabled": open_enabled,
    "wrapped": open_wrapped,
    "wrapped_child": open_wrapped_child,
    "memory": open_memory,
    "embedded": open_embedded,
    "plans": open_plans,
}


@pytest.mark.parametrize(
    "path", sorted([*FIXTURES.glob("*.pt"), *FIXTURES.glob("plans_*")]), ids=lambda path: path.name
)
def test_every_fixture_opens(path):
    OPENERS[path.stem.rpartition("_v")[0]](path)


def test_a_wrapper_that_has_a_hook_of_its_own_keeps_it():
    from memplan._wrap import PlannedModule

    stored = torch.nn.Module()
    stored.module, stored.memory = torch.nn.ReLU(), memplan.ModelMemory()
    stored.register_forward_hook(lambda _, __, output: -output)
    loaded = PlannedModule.__new__(PlannedModule)
    loaded.__setstate__(dict(vars(stored)))
    assert (loaded(torch.ones(1)).item(), loaded.inplace) == (-1, False)
    assert memplan.memory_of(loaded).stats().runs == 1


@dataclasses.dataclass(slots=True)
class Batch:
    rows: torch.Tensor


def inputs_of_every_kind():
    rows, column = torch.ones(2, 3), torch.ones(3, 1, dtype=torch.long)
    reordered = collections.OrderedDict(first=rows, second=column)
    reordered.move_to_end("first")
    deep = [1, rows]
    for _ in range(7):
        deep = [deep]
    return [
        (rows.T, None, True, 3, "text"),
        ([rows, column], [1, 2.5], [], [rows, None], [torch.nn.Parameter(rows)], [b"data"]),
        ({"a": rows}, {"a": rows, "b": 1}, reordered, collections.UserDict(a=column)),
        (Batch(rows), types.SimpleNamespace(layers=[Batch(column)]), object(), deep),
    ]


def test_inputs_have_the_shapes_that_saved_plans_know_them_by(tmp_path):
    def shapes_in(path):
        shapes = [plan["trace"]["shape"] for plan in json.loads(path.read_text())["plans"]]
        return sorted(shapes, key=lambda shape: shape["structure"])

    memory = memplan.ModelMemory()
    for inputs in inputs_of_every_kind() * 2:
        with memory.run(*inputs):
            torch.ones(8).sum().item()
    memory.save(tmp_path / "plans.json")
    assert shapes_in(tmp_path / "plans.json") == shapes_in(FIXTURES / "plans_v2_python.json")
