"""What enable adds to a whole call, on models that compute next to nothing."""

import copy
import sys
import time
from statistics import quantiles

from benchmarks.bench import Bench
from benchmarks.tables import header, row

CALLS = 200


def measure(rounds: int) -> None:
    import memplan
    import torch

    def microseconds(model: torch.nn.Module) -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            model(rows)
        return (time.perf_counter() - start) / CALLS * 1e6

    class Own(torch.nn.Linear):
        """So that what enable may do to its class leaves the plain arm alone."""

    torch.set_grad_enabled(False)
    rows = torch.ones(1, 8)
    header("model", "plain, µs", "enable adds, µs (quartiles)")
    for layers in 1, 40:
        plain = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(layers))).eval()
        enabled = memplan.enable(Own(8, 8) if layers == 1 else copy.deepcopy(plain))
        plain = plain[0] if layers == 1 else plain  # type: ignore[assignment]
        pairs = [(microseconds(plain), microseconds(enabled)) for _ in range(rounds + 2)][2:]
        low, middle, high = quantiles([with_it - without for without, with_it in pairs])
        row(f"{layers} layers", f"{min(pairs)[0]:.1f}", f"{middle:.1f} ({low:.1f} to {high:.1f})")


def enabled_call(bench: Bench) -> None:
    print(bench.python("benchmarks.enabled_call", max(bench.rounds, 2)), end="")


if __name__ == "__main__":
    measure(int(sys.argv[1]))
