"""How a coroutine waits for its request to start, without blocking its event loop."""

import asyncio
import itertools
import weakref

from memplan._library import native


class _LoopWaits:
    """One loop's requests that wait. Whichever thread makes room rings the bell."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = native.Doorbell()
        self.numbers = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self.wake_answered)

    def wake_answered(self) -> None:
        for number in self.bell.take_answered():
            future = self.futures.pop(number, None)
            if future is not None and not future.done():
                future.set_result(None)


_waits: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopWaits] = (
    weakref.WeakKeyDictionary()
)


async def enter(request: native.Request) -> None:
    """If it is cancelled, it leaves the queue, or gives back what it has just been granted."""
    loop = asyncio.get_running_loop()
    waits = _waits.get(loop) or _waits.setdefault(loop, _LoopWaits(loop))
    number = next(waits.numbers)
    try:
        if not request.enter_later(waits.bell, number):
            future = waits.futures[number] = loop.create_future()
            await future
        request.finish_entering()
    except BaseException:
        waits.futures.pop(number, None)
        request.release(False)
        raise


def wake_answered() -> None:
    """For a coroutine that has just made room. It saves the next one a turn of the loop."""
    if (waits := _waits.get(asyncio.get_running_loop())) is not None and waits.futures:
        waits.wake_answered()
