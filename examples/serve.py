"""Serve a module from planned memory. It checks an installation."""

import memplan
import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8))
request = torch.randn(64, 256)
plain = model(request).detach()

memory = memplan.memory_of(memplan.enable(model.eval()))
assert memory is not None
with torch.inference_mode():
    for _ in range(3):
        model(request)
    memory.wait_for_plans()
    planned = model(request)
print(memory.stats().to_json())
print(memory.explain())
print("identical:", torch.equal(planned, plain))
