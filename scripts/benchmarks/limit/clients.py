"""Clients that each send their next request as soon as the last one has been answered."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CLIENTS = 32


class RemoteError(Exception):
    """A failure that a server has told its client of."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def name_of(error: Exception) -> str:
    """A refusal's reason, or else the kind of error."""
    return str(getattr(error, "reason", type(error).__name__))


def send_all(
    serve: Callable[[Any], int], tasks: Sequence[Any], clients: int = CLIENTS
) -> dict[str, Any]:
    """`serve` gives a digest of its output. Only what was served counts as throughput."""
    failures: list[str] = []

    def send(task: Any) -> int | None:
        try:
            return serve(task)
        except Exception as error:
            print(f"a request failed: {error}", file=sys.stderr)
            failures.append(name_of(error))
            return None

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        digests = list(pool.map(send, tasks))
    throughput = (len(tasks) - len(failures)) / (time.perf_counter() - start)
    return {"throughput": throughput, "failures": failures, "digests": digests}


def after_a_refusal(serve: Callable[[Any], int], impossible: Any, small: Any) -> str:
    """What becomes of a small request that follows one which cannot fit."""
    try:
        serve(impossible)
    except Exception as error:
        if name_of(error) != "too_large":
            print(f"the impossible request failed: {error}", file=sys.stderr)
            return f"WRONG ERROR: {name_of(error)}"
    else:
        return "NOT REFUSED"
    try:
        serve(small)
    except Exception as error:
        return f"FAILED: {name_of(error)}"
    return "served"
