"""Serve an eager module from planned memory, and embed a plan in its TorchScript form."""

import memplan
import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8))
request = torch.randn(64, 256)

memory = memplan.memory_of(memplan.enable(model.eval()))
assert memory is not None
with torch.inference_mode():
    for _ in range(3):
        model(request)
    memory.wait_for_plans()
    model(request)
print(memory.stats().to_json())
print(memory.explain())

embedded = memplan.embed(torch.jit.script(model), [request])
with torch.inference_mode():
    print("identical:", torch.equal(embedded(request), model(request)))
