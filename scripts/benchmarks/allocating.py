"""The share of each model's time that is still spent allocating, by perf's samples."""

import re
import subprocess

from benchmarks.bench import Bench
from benchmarks.tables import header, row

WARM_UP_MILLISECONDS = 2000
SECONDS = 4
PLACES = {"memplan": "libmemplan", "tcmalloc": "libtcmalloc", "the kernel": "[kernel"}


def allocating(bench: Bench) -> None:
    """With memplan on top of tcmalloc. It needs perf."""
    header("model", *PLACES, "together")
    samples = bench.results.with_name("perf.data")
    for model in bench.chosen(bench.models):
        files = (bench.zoo / f"{model}.pt", bench.zoo / f"{model}.inputs.pt")
        program = ("timeout", SECONDS, bench.programs / "unaware", *files, 10**9)
        served = (bench.programs / "memplan", "exec", "--malloc=tcmalloc", "--", *program)
        record = ("perf", "record", "-e", "cpu-clock", "-D", WARM_UP_MILLISECONDS, "-o", samples)
        words = [str(word) for word in ("env", "OMP_NUM_THREADS=1", *record, *served)]
        recorded = subprocess.run(words, capture_output=True, text=True, check=False)
        report = subprocess.check_output(["perf", "report", "-i", samples, "--sort=dso"], text=True)
        lines = re.findall(r"^ +([\d.]+)% +(\S+)", report, re.MULTILINE)
        if not lines:
            raise RuntimeError(f"perf has no samples of {model}: {recorded.stderr}")
        shares = [
            sum(float(share) for share, place in lines if place.startswith(start))
            for start in PLACES.values()
        ]
        row(model, *(f"{share:.1f}%" for share in (*shares, sum(shares))))
