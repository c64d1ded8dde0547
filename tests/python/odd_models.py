"""Models that copy, pickle or call themselves in unusual ways. Each maps 4 features to 4."""

import copy
import dataclasses
import functools
import pickle
import types

import torch
from torch import nn
from torch.nn.utils import parametrizations

DELETED = []


class Simple(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.factor = 2.0

    def forward(self, rows):
        return self.layer(rows) * self.factor


class OwnCopy(Simple):
    def __copy__(self):
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


class NestedState(Simple):
    def __getstate__(self):
        return {"version": 1, "attributes": dict(self.__dict__)}

    def __setstate__(self, state):
        self.__dict__.update(state["attributes"])


class CopiedState(Simple):
    def __getstate__(self):
        return copy.deepcopy(self.__dict__)


class AssignedState(Simple):
    def __setstate__(self, state):
        self.__dict__ = state


class WeightsOnlyState(Simple):
    def __getstate__(self):
        return self.layer, self.factor

    def __setstate__(self, state):
        self.__init__()
        self.layer, self.factor = state


class Unpicklable(Simple):
    def __getstate__(self):
        raise pickle.PicklingError


class OwnReduce(Simple):
    def __reduce__(self):
        return type(self), ()


class OwnReduceEx(Simple):
    def __reduce_ex__(self, protocol):
        return super().__reduce_ex__(2)


class DeepcopyWithoutMemo(Simple):
    def __deepcopy__(self, memo):
        twin = type(self).__new__(type(self))
        twin.__dict__ = copy.deepcopy(self.__dict__)
        return twin


class DeepcopyByPickle(Simple):
    def __deepcopy__(self, memo):
        return pickle.loads(pickle.dumps(self))


class DeepcopyIsItself(Simple):
    def __deepcopy__(self, memo):
        return self


class Slots(Simple):
    __slots__ = ("shift",)

    def __init__(self):
        super().__init__()
        self.shift = 1.0

    def forward(self, rows):
        return super().forward(rows) + self.shift


class Finalized(Simple):
    def __del__(self):
        DELETED.append(1)


class Unhashable(Simple):
    def __eq__(self, other):
        return self is other


class OwnGetattr(Simple):
    def __getattr__(self, name):
        return 3.0 if name == "shift" else super().__getattr__(name)

    def forward(self, rows):
        return super().forward(rows) + self.shift


class OwnGetattribute(Simple):
    def __getattribute__(self, name):
        found = object.__getattribute__(self, name)
        return found + 1 if name == "factor" else found


class OwnCall(Simple):
    def __call__(self, rows):
        return super().__call__(rows + 1)


class PartialForward(Simple):
    def scaled(self, rows, by):
        return self.layer(rows) * self.factor * by

    forward = functools.partialmethod(scaled, by=3)


class PropertyForward(Simple):
    @property
    def forward(self):
        return functools.partial(Simple.forward, self)


class StaticForward(Simple):
    forward = staticmethod(torch.tanh)


class DecoratedForward(Simple):
    @torch.no_grad()
    def forward(self, rows):
        return self.layer(rows) - self.factor


class Recursive(Simple):
    def forward(self, rows, depth: int = 12):
        return self(rows + self.factor, depth - 1) if depth else self.layer(rows)


class Failing(Simple):
    def forward(self, rows):
        if self.factor > 2:
            raise ValueError
        return self.layer(rows)


class Counting(Simple):
    def forward(self, rows):
        self.factor += 1.0
        return self.layer(rows) * self.factor


class AlsoADict(Simple, dict):
    __hash__ = nn.Module.__hash__


@dataclasses.dataclass(eq=False)
class Dataclass(nn.Module):
    factor: float = 2.0

    def __post_init__(self):
        super().__init__()

    def forward(self, rows):
        return rows * self.factor


def with_bound_forward():
    model = Simple()
    model.forward = types.MethodType(Counting.forward, model)
    return model


def negate(module, inputs, output):
    return -output


def with_hook():
    model = Simple()
    model.register_forward_hook(negate)
    return model


def with_cycle():
    model = Simple()
    model.peers = [model]
    return model


def with_shared_layers():
    layer = Simple()
    return nn.Sequential(layer, nn.Sequential(layer, nn.ReLU()))


KINDS = {kind.__name__: kind for kind in (Simple, *Simple.__subclasses__(), Dataclass)} | {
    "bound forward": with_bound_forward,
    "hooked": with_hook,
    "cyclic": with_cycle,
    "nested": with_shared_layers,
    "linear": lambda: nn.Linear(4, 4),
    "lazy": lambda: nn.LazyLinear(4),
    "dropout": lambda: nn.Dropout(0.5),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
    "parametrised": lambda: parametrizations.orthogonal(nn.Linear(4, 4)),
    "scripted": lambda: torch.jit.script(Simple()),
    "traced": lambda: torch.jit.trace(Simple(), torch.ones(3, 4)),
    "fx": lambda: torch.fx.symbolic_trace(Simple()),
    "quantised": lambda: torch.ao.quantization.quantize_dynamic(Simple()),
}
