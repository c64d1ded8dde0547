"""Asks one process what it recommends, and then has four take turns."""

from benchmarks.bench import TCMALLOC, Bench
from benchmarks.tables import header, megabytes, row
from benchmarks.turn_taking import take_turns, time_over

LOADS = {"audio": 0, "1 shape": 1, "6 shapes": 6, "20 shapes": 20}


def kernels(bench: Bench) -> None:
    header(
        "load", "recommended", "growth, MB: memplan", "with it", "tcmalloc", "with it",
        "memplan with it / tcmalloc", "time with it / without: memplan", "tcmalloc",
    )  # fmt: skip
    for load in bench.chosen(LOADS):
        task, rounds = ("benchmarks.kernels", bench.zoo, LOADS[load]), bench.rounds
        value = take_turns({"": bench.start(*task, "off", 1)}, 1)[""][-1]["recommended"]
        tuning = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": str(value), "LRU_CACHE_CAPACITY": "1"}
        processes = {
            "memplan": bench.start(*task, "off", rounds),
            "memplan with it": bench.start(*task, value, rounds),
            "tcmalloc": bench.start(*task, "", rounds, LD_PRELOAD=TCMALLOC),
            "tcmalloc with it": bench.start(
                *task, "", rounds, before=(), LD_PRELOAD=TCMALLOC, **tuning
            ),
        }
        arms = take_turns(processes, rounds)
        growth = {name: replies[-1]["growth"] for name, replies in arms.items()}
        row(
            load,
            value,
            *map(megabytes, growth.values()),
            f"{growth['memplan with it'] / growth['tcmalloc']:.2f}",
            *(time_over(arms[f"{name} with it"], arms[name]) for name in ("memplan", "tcmalloc")),
        )
