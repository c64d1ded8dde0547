"""Runs each program in five arms that take turns."""

from typing import Any

from benchmarks.bench import TCMALLOC, Bench
from benchmarks.tables import header, megabytes, row
from benchmarks.turn_taking import take_turns, time_over

ROUNDS = 8


def account_error(account: Any) -> str:
    parts = (size for name, size in account.items() if not name.startswith(("resident", "kernel")))
    return f"{sum(parts) / account['resident_bytes'] - 1:+.1%}"


def eager(bench: Bench) -> None:
    from benchmarks.eager.programs import PROGRAMS  # Imports torch, which most parts do not need.

    header(
        "program", "growth, MB: glibc", "tcmalloc", "enable", "exec", "exec --malloc auto",
        "its whole peak less the best peer's", "time / glibc: tcmalloc", "enable", "exec",
        "exec --malloc auto", "planned: enable", "exec", "account / RSS", "findings", "outputs",
    )  # fmt: skip
    under_exec = (bench.programs / "memplan", "exec")
    for name in bench.chosen(PROGRAMS):
        task = ("benchmarks.eager", name)
        processes = {
            "glibc": bench.start(*task, "plain", ROUNDS),
            "tcmalloc": bench.start(*task, "plain", ROUNDS, LD_PRELOAD=TCMALLOC),
            "enable": bench.start(*task, "enable", ROUNDS),
            "exec": bench.start(*task, "plain", ROUNDS, before=(*under_exec, "--")),
            "auto": bench.start(
                *task, "plain", ROUNDS, before=(*under_exec, "--malloc=auto", "--")
            ),
        }
        arms = take_turns(processes, ROUNDS)
        last = {arm: replies[-1] for arm, replies in arms.items()}
        digests = {str([turn["digests"] for turn in replies[:-1]]) for replies in arms.values()}
        row(
            name,
            *(megabytes(figures["growth"]) for figures in last.values()),
            megabytes(last["auto"]["peak"] - min(last["glibc"]["peak"], last["tcmalloc"]["peak"])),
            *(time_over(replies, arms["glibc"]) for replies in list(arms.values())[1:]),
            *(f"{last[arm]['planned']:.1%}" for arm in ("enable", "exec")),
            account_error(last["enable"]["account"]),
            ", ".join(finding["kind"] for finding in last["enable"]["findings"]) or "none",
            "identical" if len(digests) == 1 else "DIFFERENT",
        )
