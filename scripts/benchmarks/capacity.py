"""What memplan size says, beside the peak RSS of the load that it describes."""

from benchmarks.bench import Bench
from benchmarks.tables import header, megabytes, row

# For each model: what size is asked, shapes close to the largest, and the requests that each worker
# serves. The shapes vary and the requests are many, so that kernel caches fill as in a service.
LOADS = {
    "mobilenet_v2": ("1,3,64..512,64..512", "520M", "1,3,472..512,472..512", 150),
    "resnet18": ("1,3,64..384,64..384", "360M", "1,3,344..384,344..384", 100),
    "squeezenet1_1": ("1,3,64..512,64..512", "400M", "1,3,472..512,472..512", 100),
    "mobilenet_v3_small": ("1,3,64..1000,64..1000", "420M", "1,3,940..1000,940..1000", 120),
    "bert": ("int64:1..4,8..512", "360M", "int64:4,480..512", 8),
}


def size(bench: Bench) -> None:
    header("model", "memory", "largest request", "at once", "size says, MB", "measured", "ratio")
    for name in bench.chosen(LOADS):
        asked, memory, served, requests = LOADS[name]
        model = bench.zoo / f"{name}.pt"
        question = ("--input", asked, "--memory", memory, "--threads", 1)
        said = bench.memplan("size", model, *question)["requests"][-1]
        workers = max(said["at_once"], 1)
        load = ("--input", served, "--workers", workers)
        arms = bench.compare(model, *load, "--warm-up", requests * workers, rounds=2)
        measured = arms["memplan"]["loaded_rss_bytes"] + arms["memplan"]["peak_rss_bytes"]
        figures = megabytes(said["peak_rss_bytes"]), megabytes(measured)
        ratio = f"{said['peak_rss_bytes'] / measured:.2f}"
        row(name, memory, said["inputs"], said["at_once"], *figures, ratio)
