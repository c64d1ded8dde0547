"""torch 2.16 has hidden TorchScript's functions, but runs its models. This shows them."""

import torch
from torch.jit import _async, _freeze, _script, _serialization, _trace

for home, names in {
    _async: ("fork", "wait"),
    _freeze: ("freeze", "optimize_for_inference"),
    _script: ("script",),
    _serialization: ("load", "save"),
    _trace: ("trace",),
}.items():
    for name in names:
        vars(torch.jit).setdefault(name, getattr(home, name))
