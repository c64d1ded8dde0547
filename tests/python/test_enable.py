"""enable and wrap: the model stays what it was."""

import copy
import dataclasses
import gc
import inspect
import io
import pickle
import sys
import weakref

import memplan
import pytest
import torch
from eager_models import small_language_model
from support import ROOT, Convnet, identical, planned_since, run
from torch import nn

IMAGE = torch.linspace(-1, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)


class Encoder(Convnet):
    threshold = 0.5

    def encode(self, image, scale: float = 2.0):
        return (torch.relu(self.stem(image)) * scale).mean()


def layers():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()).eval()


def runs_of(model):
    return memplan.memory_of(model).stats().runs


def is_planned(model, call=None):
    memory = memplan.memory_of(model)
    for _ in range(5):
        before = memory.stats()
        (call or model)(IMAGE)
        memory.wait_for_plans()
    return planned_since(before, memory) == 1


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_it_is_the_same_model_and_disable_leaves_no_trace():
    model = Encoder()
    seen = []
    model.register_forward_hook(lambda *_: seen.append(1))
    before = dict(vars(model)), inspect.signature(model.forward), list(model.state_dict())
    expected = model(IMAGE)
    assert memplan.enable(model, methods=["encode"]) is model
    assert type(model) is Encoder
    assert (inspect.signature(model.forward), list(model.state_dict())) == before[1:]
    assert identical(model(IMAGE), expected)
    assert identical(model.forward(image=IMAGE), expected)
    assert (len(seen), runs_of(model)) == (2, 2)
    assert is_planned(model, model.encode)
    assert memplan.memory_of(model).explain().name == "Encoder"
    assert memplan.disable(model) is model
    assert vars(model) == before[0]
    assert memplan.memory_of(model) is None


def test_bad_arguments_are_named_and_change_nothing():
    model = memplan.enable(Encoder(), name="first")
    for arguments, word in (({"methods": ["stem"]}, "stem"), ({"max_plans": 0}, "max_plans")):
        with pytest.raises(RuntimeError, match=word):
            memplan.enable(model, **arguments)
    assert memplan.memory_of(model).explain().name == "first"
    with pytest.raises(TypeError, match="Module"):
        memplan.enable(len)


def test_switched_off_it_leaves_the_call_alone():
    model = memplan.enable(Convnet(), enabled=False)
    assert "forward" not in vars(model)
    assert memplan.memory_of(copy.deepcopy(model)).explain()[0].kind == "disabled"


def with_forward_on_the_instance():
    model = Convnet()
    model.forward = model.forward
    return model


@pytest.mark.parametrize(
    ("make", "duplicate"),
    [
        (Convnet, copy.copy),
        (Convnet, copy.deepcopy),
        (Convnet, lambda model: pickle.loads(pickle.dumps(model))),
        (Convnet, saved_and_loaded),
        (lambda: torch.jit.script(Convnet()), copy.deepcopy),
        (lambda: torch.jit.trace(Convnet(), IMAGE), copy.deepcopy),
        (lambda: torch.fx.symbolic_trace(Convnet()), copy.deepcopy),
        (lambda: torch.fx.symbolic_trace(Convnet()), saved_and_loaded),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 8, 3)), copy.deepcopy),
        (with_forward_on_the_instance, copy.deepcopy),
    ],
)
def test_a_copy_is_enabled_and_uses_its_own_weights(make, duplicate):
    model = memplan.enable(make(), name="kept")
    twin = duplicate(model)
    assert identical(twin(IMAGE), model(IMAGE))
    assert (runs_of(twin), runs_of(model)) == (1, 1)
    assert memplan.memory_of(twin).explain().name == "kept"
    if duplicate is not copy.copy:
        list(twin.parameters())[-1].add_(1)
        assert not identical(twin(IMAGE), model(IMAGE))


def test_a_stored_model_still_opens():
    model = torch.load(ROOT / "tests/fixtures/enabled_v1.pt", weights_only=False)
    assert model(torch.ones(1, 2)).item() == 3
    assert (runs_of(model), memplan.memory_of(model).explain().name) == (1, "stored")


def test_a_deleted_model_goes_at_once_and_a_held_method_still_works():
    gc.disable()
    model = memplan.enable(Convnet())
    expected, forward = model(IMAGE), model.forward
    weight, memory = weakref.ref(model.stem.weight), weakref.ref(memplan.memory_of(model))
    del model
    assert identical(forward(IMAGE), expected)
    del forward
    gone = weight() is None and memory() is None
    gc.enable()
    assert gone


@pytest.mark.parametrize("switch_on", [memplan.enable, memplan.wrap])
@pytest.mark.parametrize("make", [Convnet, layers])
def test_compiled_it_is_one_graph_inside_a_run(switch_on, make):
    torch.compiler.reset()
    graphs = []
    plain = make()
    expected = plain(IMAGE)
    model = torch.compile(switch_on(plain), backend=lambda graph, _: graphs.append(1) or graph)
    assert is_planned(model)
    assert identical(model(IMAGE), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize("switch_on", [memplan.enable, memplan.wrap])
@pytest.mark.parametrize(
    "capture",
    [
        lambda model: torch.jit.trace(model, IMAGE),
        lambda model: torch.export.export(model, (IMAGE,)).module(),
        lambda model: torch.export.export(model, (IMAGE,), strict=True).module(),
        lambda model: torch.compile(nn.Sequential(model), backend="eager", fullgraph=True),
    ],
)
def test_a_captured_program_holds_no_run(switch_on, capture):
    plain = Convnet()
    expected = plain(IMAGE)
    assert identical(capture(switch_on(plain))(IMAGE), expected)


def test_torchscript_before_and_after():
    plain = Convnet()
    assert identical(torch.jit.script(memplan.enable(plain))(IMAGE), plain(IMAGE))
    script = memplan.enable(torch.jit.script(Convnet()))
    assert is_planned(script)
    assert memplan.memory_of(script).explain().name == "Convnet"
    torch.jit.save(script, file := io.BytesIO())
    assert identical(torch.jit.load(io.BytesIO(file.getvalue()))(IMAGE), script(IMAGE))
    embedded = memplan.enable(memplan.embed(script, [IMAGE]))
    assert is_planned(embedded)
    assert memplan.memory_of(embedded).explain().name == "Convnet"


def test_a_wrapper_plans_the_steps_of_generate():
    plain, tokens = small_language_model(), torch.ones(1, 4, dtype=torch.long)
    model = memplan.wrap(plain)
    lengths = {"min_new_tokens": 6, "max_new_tokens": 6}
    assert identical(model.generate(tokens, **lengths), plain.generate(tokens, **lengths))
    assert runs_of(model) == 6
    assert "forward" not in vars(plain)


@pytest.mark.parametrize("nest", [lambda model: model, lambda model: nn.Sequential(model)])
def test_a_wrapper_loads_both_spellings(nest):
    source = layers()
    for saved in (nest(source).state_dict(), nest(memplan.wrap(source)).state_dict()):
        model = nest(memplan.wrap(layers()))
        model.load_state_dict(saved)
        assert identical(model(IMAGE), source(IMAGE))
    assert next(iter(memplan.wrap(source).state_dict())) == "module.0.weight"


def test_a_wrapper_passes_on_attributes_and_items():
    plain = Encoder()
    model = memplan.wrap(plain)
    model.threshold, model.head = 0.9, nn.Identity()
    assert (plain.threshold, type(plain.head)) == (0.9, nn.Identity)
    del model.threshold
    assert plain.threshold == 0.5
    model = memplan.wrap(layers())
    assert (len(model), model[0], list(model)) == (4, model.module[0], list(model.module))
    assert isinstance(copy.deepcopy(memplan.wrap(torch.jit.script(plain))), memplan.PlannedModule)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_jagged_input(enabled):
    rows = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged)
    plain = nn.Linear(4, 4)
    assert identical(memplan.wrap(plain, enabled=enabled)(rows).values(), plain(rows).values())


def test_reading_inputs_calls_none_of_their_code_and_ends():
    class Watchful(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_):
            raise AssertionError

    @dataclasses.dataclass(slots=True)
    class Batch:
        rows: torch.Tensor

    endless = [0] * 100
    endless[:] = [endless] * 100
    memory = memplan.ModelMemory()
    for _ in range(3):
        with memory.run(Batch(IMAGE), IMAGE[0].as_subclass(Watchful), endless, self=1):
            (IMAGE + 1).sum()
    memory.wait_for_plans()
    assert memory.plans()[0].inputs == "2,3,32,32 3,32,32"
    assert memory.run(IMAGE)(lambda: 7)() == 7
    assert memory.stats().runs == 4


def test_fork_warns_of_no_thread_and_the_parent_goes_on_planning():
    program = """
import os, warnings, memplan, torch
model = memplan.enable(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU()))
for size in range(1, 20):
    for _ in range(3):
        model(torch.ones(size))
    with warnings.catch_warnings(action="error"):
        os.wait() if os.fork() else os._exit(0)
print(memplan.memory_of(model).stats().plans > 1)
"""
    result = run(sys.executable, "-W", "always", "-c", program, OPENBLAS_NUM_THREADS="1")
    assert (result.stdout, "multi-threaded" in result.stderr) == ("True\n", False)


def test_a_tensor_that_is_dropped_after_a_fork_goes_back_with_no_further_run():
    program = """
import os, memplan, torch
model = memplan.enable(torch.nn.ReLU())
kept = model(torch.ones(4 << 20))
os.wait() if os.fork() else os._exit(0)
print(memplan.memory_of(model).stats().pool_bytes >> 20)
del kept
print(memplan.memory_of(model).stats().pool_bytes >> 20)
"""
    assert run(sys.executable, "-c", program).stdout.split() == ["16", "0"]


class Scaler(nn.Module):
    factor = 1

    def forward(self, rows, settings=None):
        return rows * self.factor

    def variant(self, factor):
        twin = copy.copy(self)
        twin.factor = factor
        return twin


@pytest.mark.parametrize("prepare", [lambda model: model, memplan.enable])
def test_a_copy_made_inside_a_wrapped_method_is_its_own_model(prepare):
    model = prepare(Scaler())
    before = dict(vars(model))
    assert memplan.wrap(model).variant(3)(torch.ones(1)).item() == 3
    assert vars(model) == before


def test_a_class_with_its_own_deepcopy_keeps_a_forward_that_was_set_on_the_instance():
    model = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    model.forward = torch.neg
    assert copy.deepcopy(memplan.enable(model))(torch.ones(1)).item() == -1


def test_an_input_that_cannot_be_read_does_not_fail_the_request():
    class Settings(dict):
        values = 3

    assert memplan.enable(Scaler())(torch.ones(1), Settings(a=1)).item() == 1


def test_enabling_again_keeps_the_name_in_the_metrics():
    model = memplan.enable(Scaler(), name="again")
    memplan.enable(model, name="again", max_plans=8)
    metrics = memplan.prometheus_metrics()
    assert ('model="again"' in metrics, "again#2" in metrics) == (True, False)


def test_the_process_exits_while_a_daemon_thread_waits():
    program = """
import threading, time, memplan
memory = memplan.ModelMemory(max_concurrent_runs=1)
def spin():
    with memory.run():
        while True:
            pass
for _ in range(3):
    threading.Thread(target=spin, daemon=True).start()
while memory.stats().queue_length < 2:
    time.sleep(0.01)
"""
    run(sys.executable, "-c", program)
