"""How a coroutine waits for its request to start, without blocking its event loop."""

import asyncio
import itertools
import math
import weakref
from contextlib import suppress

from memplan._library import native


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _LoopWaits:
    """One loop's requests that wait. Whichever thread makes room rings the bell.

    Only the loop holds it, until it is closed. Then its requests leave the queue.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: dict[int, tuple[native.Hold, asyncio.Future[None]]] = {}
        self.bell = native.Doorbell()
        loop.add_reader(self.bell.fileno(), self.wake_answered)

    def wake_answered(self) -> None:
        for number in self.bell.take_answered():
            if number in self.waiting:
                _wake(self.waiting[number][1])

    def __del__(self) -> None:
        for hold, _ in self.waiting.values():
            hold.release(False)


_numbers = itertools.count()
_waits: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _LoopWaits] = (
    weakref.WeakValueDictionary()
)


async def enter(hold: native.Hold) -> None:
    """If it is cancelled, it leaves the queue, or gives back what it has just been granted."""
    loop = asyncio.get_running_loop()
    waits = _waits.get(loop) or _waits.setdefault(loop, _LoopWaits(loop))
    bell, waiting, number = waits.bell, waits.waiting, next(_numbers)
    del waits
    try:
        while (seconds := hold.try_enter(bell, number)) is not None:
            future = loop.create_future()
            waiting[number] = hold, future
            timer = loop.call_later(seconds, _wake, future) if seconds < math.inf else None
            try:
                await future
            finally:
                if timer is not None:
                    timer.cancel()
    except BaseException:
        hold.release(False)
        raise
    finally:
        waiting.pop(number, None)


def wake_answered() -> None:
    """For a coroutine that has just made room. It saves the next one a turn of the loop."""
    with suppress(RuntimeError):  # One that is collected has no loop.
        if (waits := _waits.get(asyncio.get_running_loop())) is not None and waits.waiting:
            waits.wake_answered()
