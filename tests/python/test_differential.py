"""An enabled model and a plain one go through the same random steps, and must agree throughout."""

import copy
import gc
import io
import pickle
import random
import weakref

import memplan
import pytest
import torch
from odd_models import DELETED, KINDS
from support import follows_planned_methods
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(12)
STEPS = 8
ROWS = torch.linspace(-1, 1, 12).view(3, 4)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def with_attributes_of(model, kind, duplicate=dict):
    twin = kind.__new__(kind)
    object.__setattr__(twin, "__dict__", duplicate(vars(model)))
    return twin


def subclass_of(model):
    class Shifted(type(model)):
        def forward(self, *inputs):
            return super().forward(*inputs) + 1

    return Shifted


def change_class(model):
    model.__class__ = subclass_of(model)


def change_attribute(model):
    model.factor = 5.0


def change_weights(model):
    for weight in model.parameters():
        weight.mul_(1.5)


def replace_forward(model):
    inner = model.forward
    model.forward = lambda *inputs: inner(*inputs) * 3


def restore_forward(model):
    del model.forward


def normalise(model):
    nn.utils.parametrizations.weight_norm(model)


# These promise a copy that is enabled if the original was.
WHOLE_COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "torch.save": saved_and_loaded,
}
# Each gives a further model or method, or changes the one that it is given.
ACTIONS = WHOLE_COPIES | {
    "copy": copy.copy,
    "replicate": lambda model: model._replicate_for_data_parallel(),
    "copy attributes": lambda model: with_attributes_of(model, type(model)),
    "deepcopy attributes": lambda model: with_attributes_of(model, type(model), copy.deepcopy),
    "subclass": lambda model: with_attributes_of(model, subclass_of(model)),
    "change class": change_class,
    "change attribute": change_attribute,
    "change weights": change_weights,
    "replace forward": replace_forward,
    "restore forward": restore_forward,
    "normalise": normalise,
    "train": lambda model: model.train(not model.training) and None,
    "nest": nn.Sequential,
    "script": torch.jit.script,
    "trace": lambda model: torch.jit.trace(model, ROWS, check_trace=False),
    "symbolic trace": torch.fx.symbolic_trace,
    "take forward": lambda model: model.forward,
    "drop": None,
}


def outcome(function, *arguments):
    """What the function gives, or the type of what it raises."""
    torch.default_generator.manual_seed(0)
    try:
        return function(*arguments)
    except Exception as error:
        return type(error)


def result_of(model):
    result = outcome(model, ROWS)
    return result.numpy().tobytes() if isinstance(result, torch.Tensor) else result


def check_that_it_is_planned(model):
    memory = memplan.memory_of(model)
    before = memory.stats().runs
    result = result_of(model)
    assert memory.stats().runs > before or not isinstance(result, bytes)
    return result


def history(kind, seed, prepare):
    """After each step: its outcome, each model's type and result, and which models are alive."""
    choices = random.Random(f"{kind} {seed}")
    gc.freeze()  # So that a collection looks only at what is made here.
    DELETED.clear()
    held = [prepare(outcome(KINDS[kind]))]
    references, seen = [weakref.ref(held[0])], []
    for _ in range(STEPS):
        name, index = choices.choice(list(ACTIONS)), choices.randrange(len(held))
        made = None
        if name == "drop" and len(held) > 1:
            del held[index]
        elif name != "drop" and isinstance(held[index], nn.Module):
            made = outcome(ACTIONS[name], held[index])
        if made is None or isinstance(made, type):
            seen.append((name, made))
        else:
            held.append(made)
            is_promised = name in WHOLE_COPIES and memplan.memory_of(held[index]) is not None
            seen.append((name, (check_that_it_is_planned if is_promised else result_of)(made)))
            if isinstance(made, nn.Module):
                references.append(weakref.ref(made))
                seen.append(
                    (type(made).__name__, outcome(lambda one: list(one.state_dict()), made))
                )
        del made
        if name == "script":  # TorchScript leaves cycles only the first time that it sees a class.
            gc.collect()
        seen.append([result_of(model) for model in held])
        seen.append(([reference() is not None for reference in references], len(DELETED)))
    held.clear()
    seen.append(([reference() is not None for reference in references], len(DELETED)))
    gc.collect()
    return [*seen, [reference() is not None for reference in references], len(DELETED)]


def as_it_is(model):
    return model


def enabled(model):
    return memplan.enable(model, log_level="off")


@pytest.fixture(scope="module")
def plain():
    """The histories from before any model of these classes was enabled.

    The collector is off, so that a model that only a cycle keeps is seen to live on.
    """
    gc.disable()
    with torch.no_grad():
        yield {(kind, seed): history(kind, seed, as_it_is) for kind in KINDS for seed in SEEDS}
    gc.enable()
    gc.unfreeze()


def test_the_steps_both_succeed_and_fail(plain):
    steps = [step for one in plain.values() for step in one if isinstance(step, tuple)]
    succeeded = {name for name, result in steps if isinstance(result, bytes | None)}
    assert len(KINDS) >= 30
    assert succeeded >= set(ACTIONS)
    assert any(isinstance(result, type) for _, result in steps)


CAPTURES = {
    "compile": lambda model: torch.compile(model, backend="eager"),
    "fullgraph": lambda model: torch.compile(model, backend="eager", fullgraph=True),
    "in a parent": lambda model: torch.compile(nn.Sequential(model), backend="eager"),
    "export": lambda model: torch.export.export(model, (ROWS,), strict=True).module(),
}

# The manual names these. Earlier releases of torch cannot export them plain either.
UNSUPPORTED = {
    (kind, "export")
    for kind in ("OwnGetattribute", "PartialForward")
    if torch.__version__ >= "2.16"
}


def captured(kind, prepare):
    seen = {}
    for name, capture in CAPTURES.items():
        torch.compiler.reset()
        program = outcome(capture, prepare(outcome(KINDS[kind])))
        seen[name] = program if isinstance(program, type) else result_of(program)
    return seen


@pytest.mark.parametrize("kind", KINDS)
@follows_planned_methods
def test_what_can_be_captured_plain_can_be_enabled(kind):
    """Also by an instance that was never enabled, beside one that is."""
    expected = captured(kind, as_it_is)
    other = enabled(outcome(KINDS[kind]))
    for name, result in captured(kind, enabled).items():
        if (kind, name) in UNSUPPORTED:
            assert result is torch._dynamo.exc.Unsupported
        else:
            assert result == expected[name] or not isinstance(expected[name], bytes), name
    never = outcome(CAPTURES["compile"], outcome(KINDS[kind]))
    assert (never if isinstance(never, type) else result_of(never)) == expected["compile"], other


@pytest.mark.parametrize("kind", KINDS)
def test_enabled_and_plain_agree(kind, plain):
    for seed in SEEDS:
        assert history(kind, seed, enabled) == plain[kind, seed], seed
    assert history(kind, 0, as_it_is) == plain[kind, 0], "another instance of the class changed"
