"""enable changes one model, and leaves the rest of the program alone."""

import abc
import copy
import gc
import pickle
import pickletools
import sys
from concurrent.futures import ThreadPoolExecutor

import memplan
import pytest
import torch
from eager_models import small_language_model
from support import follows_planned_methods, identical, run
from torch import nn

ROWS = torch.linspace(-1, 1, 12).view(3, 4)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, rows):
        self.latest = self.layer(rows)
        return self.latest + 1


def compiled(model, **options):
    return torch.compile(model, backend="eager", **options)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_no_class_changes():
    def attributes():
        kinds = [kind for kind in vars(nn).values() if isinstance(kind, type)]
        return {kind: dict(vars(kind)) for kind in (*kinds, Remembers, ThreadPoolExecutor)}

    gc.collect()
    before = attributes()
    for model in Remembers(), nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4):
        memplan.enable(model)(ROWS)
        assert attributes() == before
        memplan.disable(model)
    assert attributes() == before


def test_thread_pools_are_as_they_were_once_the_last_limit_has_gone():
    program = """
import memplan, torch
from concurrent.futures import ThreadPoolExecutor
plain = ThreadPoolExecutor.submit
first, second = (memplan.enable(torch.nn.ReLU(), memory_limit="4G") for _ in range(2))
for model in first, second:
    assert ThreadPoolExecutor.submit is not plain
    memplan.disable(model)
assert ThreadPoolExecutor.submit is plain
"""
    run(sys.executable, "-c", program)


@follows_planned_methods
def test_a_forward_that_sets_an_attribute_compiles():
    enabled, never, disabled = memplan.enable(Remembers()), Remembers(), Remembers()
    memplan.disable(memplan.enable(disabled))
    for model in enabled, never, disabled:
        assert identical(compiled(model, fullgraph=True)(ROWS), model.layer(ROWS) + 1)
        assert identical(model.latest, model.layer(ROWS))
    assert identical(compiled(nn.Sequential(enabled), fullgraph=True)(ROWS), enabled(ROWS))


@pytest.mark.parametrize("is_enabled", [False, pytest.param(True, marks=follows_planned_methods)])
def test_a_sequential_is_sliced_in_one_graph(is_enabled):
    class Slices(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())

        def forward(self, rows):
            return self.layers[:2](rows)

    model = Slices()
    _other = memplan.enable(model.layers if is_enabled else nn.Sequential(nn.ReLU()))
    assert identical(compiled(model, fullgraph=True)(ROWS), ROWS.relu().tanh())


def test_a_forward_that_was_wrapped_on_the_instance_compiles_inside_a_parent():
    child = memplan.enable(Remembers())
    child.forward = torch.autocast("cpu")(child.forward)
    parent = nn.Sequential(child, nn.ReLU())
    assert identical(compiled(parent)(ROWS), parent(ROWS))


@follows_planned_methods
def test_twelve_models_of_one_class_are_compiled_once():
    graphs = []

    def backend(graph, _):
        graphs.append(1)
        return graph

    for _ in range(12):
        model = memplan.enable(Remembers())
        torch.compile(model, backend=backend)(ROWS)
        assert memplan.memory_of(model).stats().runs == 1
    assert len(graphs) == 1


def test_inductor_gives_what_it_gives_plain():
    plain = Remembers()
    model = memplan.enable(copy.deepcopy(plain))
    assert identical(torch.compile(model)(ROWS), torch.compile(plain)(ROWS))
    assert memplan.memory_of(model).stats().runs == 1


def test_registries_of_classes_see_nothing():
    seen = []

    class Registering(abc.ABCMeta):
        def __init__(cls, *arguments, **named):
            seen.append(cls)

    class Base(nn.Module, metaclass=Registering):
        def __init_subclass__(cls, *, key):
            seen.append(key)

    class Net(Base, key="net"):
        forward = staticmethod(torch.neg)

    before = list(seen)
    model = memplan.enable(Net())
    assert identical(model(ROWS), -ROWS)
    assert seen == before
    assert isinstance(model, Base)
    assert not isinstance(Net(), type(model))


def test_what_is_done_to_its_class_is_done_to_the_users():
    class Net(Remembers):
        pass

    model, other = memplan.enable(Net()), Net()
    type(model).forward = lambda _, rows: -rows
    assert identical((model(ROWS), other(ROWS)), (-ROWS, -ROWS))
    assert memplan.memory_of(model).stats().runs == 1
    traced = memplan.enable(torch.fx.symbolic_trace(nn.Sequential(nn.ReLU())))
    [node] = (node for node in traced.graph.nodes if node.op == "call_module")
    node.op, node.target = "call_function", torch.neg
    traced.recompile()
    assert identical(memplan.disable(traced)(ROWS), -ROWS)


def test_torchscript_finds_the_methods_that_a_class_exports():
    class Exports(nn.ReLU):
        @torch.jit.export
        def negate(self, rows):
            return -rows

    model = memplan.enable(Exports())
    assert set(dir(Exports())) <= set(dir(model))
    assert identical(torch.jit.script(model).negate(ROWS), -ROWS)


def test_a_pickle_names_the_users_class():
    stored = pickle.dumps(memplan.enable(Remembers()))
    words = {word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)}
    assert {__name__, "Remembers"} <= words
    assert "memplan._planned_class" not in words


def test_hugging_face_saves_and_records_as_it_does_plain(tmp_path):
    plain = small_language_model()
    model, tokens = memplan.enable(copy.deepcopy(plain)), torch.ones(1, 4, dtype=torch.long)
    states = [one(tokens, output_hidden_states=True).hidden_states for one in (model, plain)]
    assert identical(*states)
    assert model.can_generate()
    for one, name in (model, "enabled"), (plain, "plain"):
        one.save_pretrained(tmp_path / name)
    for file in (tmp_path / "plain").iterdir():
        assert (tmp_path / "enabled" / file.name).read_bytes() == file.read_bytes()
