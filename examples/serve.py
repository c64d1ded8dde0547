"""Serve an eager module from planned memory, and embed a plan in its TorchScript form."""

import memplan
import torch

layers = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8))
request = torch.randn(64, 256)

model = memplan.wrap(layers.eval())
with torch.inference_mode():
    for _ in range(3):
        model(request)
    model.memory.wait_for_plans()
    model(request)
print(model.memory.stats().to_json())

embedded = memplan.embed(torch.jit.script(layers), [request])
with torch.inference_mode():
    print("identical:", torch.equal(embedded(request), layers(request)))
