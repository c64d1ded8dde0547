"""What memplan size says, beside the peak RSS of the load that it describes."""

import json

from benchmarks.bench import Bench
from benchmarks.tables import header, megabytes, row

# For each model: what size is asked, and shapes close to its largest, which vary all the same.
LOADS = {
    "mobilenet_v2": ("1,3,64..900,64..900", "1,3,880..900,880..900", "1G"),
    "resnet18": ("1..2,3,64..640,64..640", "2,3,620..640,620..640", "640M"),
    "squeezenet1_1": ("1,3,64..1000,64..1000", "1,3,980..1000,980..1000", "700M"),
    "lraspp_mobilenet_v3_large": ("1,3,64..1000,64..1000", "1,3,980..1000,980..1000", "900M"),
    "bert": ("int64:1..8,8..512", "int64:8,500..512", "500M"),
}
REQUESTS_FOR_EACH_WORKER = 16


def size(bench: Bench) -> None:
    header("model", "memory", "largest request", "at once", "size says, MB", "measured", "ratio")
    for name in bench.chosen(LOADS):
        asked, served, memory = LOADS[name]
        model = bench.zoo / f"{name}.pt"
        question = ("--input", asked, "--memory", memory, "--threads", 1)
        bench.memplan("size", model, *question, "--json", bench.results)
        said = json.loads(bench.results.read_text())["requests"][-1]
        workers = max(said["at_once"], 1)
        load = ("--input", served, "--workers", workers)
        arms = bench.compare(
            model, *load, "--warm-up", REQUESTS_FOR_EACH_WORKER * workers, rounds=2
        )
        measured = arms["memplan"]["loaded_rss_bytes"] + arms["memplan"]["peak_rss_bytes"]
        figures = megabytes(said["peak_rss_bytes"]), megabytes(measured)
        ratio = f"{said['peak_rss_bytes'] / measured:.2f}"
        row(name, memory, said["inputs"], said["at_once"], *figures, ratio)
