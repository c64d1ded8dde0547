"""enable: the model stays what it was."""

import collections
import copy
import dataclasses
import functools
import gc
import inspect
import io
import pickle
import sys
import threading
import weakref

import memplan
import pytest
import torch
from eager_models import small_language_model
from support import Convnet, follows_planned_methods, identical, planned_since, run
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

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
    assert isinstance(model, Encoder)
    assert str(type(model)) == str(Encoder)
    assert (inspect.signature(model.forward), list(model.state_dict())) == before[1:]
    assert identical(model(IMAGE), expected)
    assert identical(model.forward(image=IMAGE), expected)
    assert (len(seen), runs_of(model)) == (2, 2)
    assert is_planned(model, model.encode)
    assert memplan.memory_of(model).explain().name == "Encoder"
    assert memplan.disable(model) is model
    assert (type(model), vars(model)) == (Encoder, before[0])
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
    assert inspect.ismethod(model.forward)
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


@pytest.mark.parametrize("make", [Convnet, layers])
@follows_planned_methods
def test_compiled_it_is_one_graph_inside_a_run(make):
    torch.compiler.reset()
    graphs = []
    plain = make()
    expected = plain(IMAGE)
    model = torch.compile(memplan.enable(plain), backend=lambda graph, _: graphs.append(1) or graph)
    assert is_planned(model)
    assert identical(model(IMAGE), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "capture",
    [
        lambda model: torch.jit.trace(model, IMAGE),
        lambda model: torch.export.export(model, (IMAGE,)).module(),
        lambda model: torch.export.export(model, (IMAGE,), strict=True).module(),
        lambda model: make_fx(model, tracing_mode="symbolic", _allow_non_fake_inputs=True)(IMAGE),
        lambda model: torch.compile(model.forward, backend="eager", fullgraph=True),
        pytest.param(
            lambda model: torch.compile(nn.Sequential(model), backend="eager", fullgraph=True),
            marks=follows_planned_methods,
        ),
    ],
)
def test_a_captured_program_holds_no_run(capture):
    plain = Convnet()
    expected = plain(IMAGE)
    assert identical(capture(memplan.enable(plain))(IMAGE), expected)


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


def test_the_steps_of_generate_are_runs():
    model, tokens = small_language_model(), torch.ones(1, 4, dtype=torch.long)
    lengths = {"min_new_tokens": 6, "max_new_tokens": 6}
    expected = model.generate(tokens, **lengths)
    assert identical(memplan.enable(model).generate(tokens, **lengths), expected)
    assert runs_of(model) == 6


@pytest.mark.parametrize("enabled", [True, False])
def test_a_jagged_input(enabled):
    rows = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged)
    plain = nn.Linear(4, 4)
    expected = plain(rows).values()
    assert identical(memplan.enable(plain, enabled=enabled)(rows).values(), expected)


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
import os, time, warnings, memplan, torch
model = memplan.enable(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU()))
for size in range(1, 20):
    for _ in range(3):
        model(torch.ones(size))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        os.wait() if os.fork() else os._exit(0)
# A call must restart the planning thread. wait_for_plans() would do that itself.
memory = memplan.memory_of(model)
plans_at_last_fork, deadline = memory.stats().plans, time.monotonic() + 60
while memory.stats().plans == plans_at_last_fork and time.monotonic() < deadline:
    model(torch.ones(3, 5))
    time.sleep(0.01)
print(memory.stats().plans > plans_at_last_fork)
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


def test_a_method_answers_as_the_plain_one_does():
    model = Encoder()
    plain = model.encode
    planned = memplan.enable(model, methods="encode").encode
    assert (planned == plain, planned == model.encode, hash(planned)) == (True, True, hash(plain))
    assert (planned.__func__, planned.__self__) == (Encoder.encode, model)
    assert planned.__code__.co_varnames == ("self", "image", "scale")
    assert inspect.getfullargspec(planned) == inspect.getfullargspec(plain)
    assert identical(weakref.WeakMethod(planned)()(IMAGE), plain(IMAGE))
    assert runs_of(model) == 1
    assert inspect.ismethod(Encoder().encode)


def as_accelerate_does(model):
    model.old_forward = model.forward
    model.forward = functools.partial(lambda module, rows: -module.old_forward(rows), model)


def change_to_a_subclass(model):
    forward = functools.partialmethod(lambda _, rows, factor: rows * factor, factor=-1)
    model.__class__ = type("Negated", (Scaler,), {"forward": forward})


def replace_on_the_instance(model):
    model.forward = torch.neg


@pytest.mark.parametrize(
    "change", [as_accelerate_does, change_to_a_subclass, replace_on_the_instance]
)
def test_a_forward_that_is_replaced_before_or_after_is_planned(change):
    first, second = Scaler(), memplan.enable(Scaler())
    for model in first, second:
        change(model)
    for model in memplan.enable(first), second:
        assert [call(torch.ones(1)).item() for call in (model, model.forward)] == [-1, -1]
        assert runs_of(model) == 2


def test_a_model_that_torch_moves_to_another_class_stays_planned():
    class Base(nn.Linear):
        pass

    lazy = memplan.enable(nn.LazyConv1d(2, 1))
    normed = memplan.enable(nn.utils.parametrizations.weight_norm(Base(2, 2)))
    nn.utils.parametrize.remove_parametrizations(normed, "weight")
    for model in lazy, normed, lazy, normed:
        model(torch.ones(2, 2))
    assert (runs_of(lazy), runs_of(normed)) == (2, 2)
    assert (type(memplan.disable(lazy)), type(memplan.disable(normed))) == (nn.Conv1d, Base)


def test_nested_calls_take_no_more_of_the_stack_than_a_few_frames():
    model = nn.ReLU()
    for _ in range(200):
        model = memplan.enable(nn.Sequential(model), log_level="off")
    assert model(torch.ones(1)).item() == 1
    assert runs_of(model) == 1


def test_a_forward_may_save_and_restore_the_profiler():
    class Quiet(Scaler):
        def forward(self, rows):
            profiler = sys.getprofile()
            sys.setprofile(None)
            sys.setprofile(profiler)
            return super().forward(rows), profiler

    assert memplan.enable(Quiet())(torch.ones(1)) == (1, None)


@follows_planned_methods
def test_a_call_is_a_run_while_another_thread_exports():
    model = memplan.enable(Scaler())

    class Exported(nn.Module):
        def forward(self, rows):
            (other := threading.Thread(target=lambda: model(torch.ones(1)))).start()
            other.join()
            return model(rows)

    torch.export.export(Exported(), (torch.ones(1),), strict=False)
    assert runs_of(model) == 1


def test_other_models_compile_to_one_graph_beside_an_enabled_one():
    class Doubled(nn.Sequential):
        def forward(self, rows):
            return super().forward(rows) * 2

    _never_called = memplan.enable(layers())
    other = Doubled(nn.ReLU(), nn.Sequential(nn.Tanh()))
    other[0].register_forward_hook(lambda _, __, output: output + 1)
    graphs = []
    compiled = torch.compile(other, backend=lambda one, _: graphs.append(1) or one, fullgraph=True)
    assert all(identical(compiled(IMAGE), other(IMAGE)) for _ in range(2))
    assert len(graphs) == 1


def test_inputs_that_compute_their_values_are_left_alone():
    seen = []

    def note(name):
        return lambda *_: seen.append(name) or 0

    names = ("__getitem__", "__iter__", "__len__", "__hash__", "__float__", "__getattribute__")
    spies = {name: note(name) for name in (*names, "values", "keys", "items")}
    bases = (collections.abc.Mapping, collections.OrderedDict, dict, list, int, object)
    inputs = [type("Spy", (base,), spies)() for base in bases]
    inputs.append(collections.OrderedDict({inputs[-1]: IMAGE}))
    seen.clear()
    assert memplan.enable(Scaler())(torch.ones(1), inputs).item() == 1
    with memplan.ModelMemory().run(*inputs):
        assert seen == []


def test_reading_a_vast_input_takes_little_memory():
    endless = [0] * 10_000
    endless[:] = [endless] * 10_000
    model = memplan.enable(Scaler())
    for settings in endless, [[0] * 10_000] * 4000, dict.fromkeys(range(100_000), endless):
        with open("/proc/self/clear_refs", "w") as reset:
            reset.write("5")
        before = peak_kilobytes()
        model(torch.ones(1), settings)
        assert peak_kilobytes() - before < 20_000


def peak_kilobytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_a_method_that_bypasses_forward_is_a_finding():
    model = memplan.enable(Encoder())
    model.encode(IMAGE)
    [finding] = memplan.memory_of(model).explain()
    assert (finding.kind, "methods=" in finding.advice) == ("no_runs", True)
