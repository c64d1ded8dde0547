"""Two workers read batches ahead into shared memory, and four threads pass them to a model."""

import threading
import time

import memplan
import torch

MIB = 1 << 20


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.full((12 * MIB,), index, dtype=torch.uint8)


class Model(torch.nn.Module):
    def forward(self, batch):
        activations = torch.empty(10 * len(batch), dtype=torch.uint8)
        activations[::4096] = batch[0]
        time.sleep(2)
        return int(activations[0])


model = memplan.enable(Model())
batches = enumerate(torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=2))
taking = threading.Lock()


def consume():
    while True:
        with taking:
            index, batch = next(batches, (None, None))
        if batch is None:
            return
        print("served\n" if model(batch) == index else "wrong\n", end="", flush=True)


consumers = [threading.Thread(target=consume) for _ in range(4)]
for step in threading.Thread.start, threading.Thread.join:
    for consumer in consumers:
        step(consumer)
