"""memory.request(): all the work for one caller, admitted once."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType, GeneratorType, TracebackType
from typing import Any, TypeVar, cast

from typing_extensions import Self

from memplan import _waiting
from memplan._capture import runs_eagerly
from memplan._library import native
from memplan._sizes import Sizes, given_sizes, sizes_of_call

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NO_SIZES = given_sizes("", ())
_followers: weakref.WeakSet[Any] = weakref.WeakSet()


class Request(native.Scopes):
    """Use it with `with`, with `async with`, or as a decorator. Without a limit it does nothing.

    While it is open, entering it again on any thread joins it, and so does entering another request
    inside it. It ends when all have left.
    """

    @runs_eagerly
    def __init__(self, memory: native.Memory | None, sizes: Sizes) -> None:
        """With no memory, it can only join the calling thread's request."""
        super().__init__(memory, *sizes)
        self._memory, self._sizes = memory, sizes
        self._opened: native.Hold | None = None

    @runs_eagerly
    def open(self) -> Self:
        """Waits until it may start, for a thread that will hand it on. close() must follow."""
        if self._opened is not None:
            raise RuntimeError("the request is open already")
        hold = self._hold()
        hold.enter()
        self._opened = hold
        return self

    def close(self) -> None:
        """Undoes open(). Any thread may call it."""
        hold, self._opened = self._opened, None
        if hold is not None:
            hold.release(True)

    async def __aenter__(self) -> Self:
        hold = self._hold()
        await _waiting.enter(hold)
        self._push(hold, False)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.__exit__(kind, error, traceback)
        finally:
            _waiting.wake_answered()

    def __call__(self, function: _Function) -> _Function:
        """Makes each call a request of its own. Without sizes, its arguments are its sizes."""
        name = self._sizes.name or getattr(function, "__qualname__", type(function).__name__)

        def request_for(inputs: tuple[Any, ...], named: dict[str, Any]) -> Request | None:
            if not native.has_limit():
                return None
            if self._sizes.values:
                return Request(self._memory, self._sizes._replace(name=name))
            return Request(self._memory, sizes_of_call(name, inputs, named, True))

        return as_requests(function, request_for)

    @runs_eagerly
    def call(self, function: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        """If the result is a generator or a coroutine, that is a request until it ends."""
        if is_lazy(function):
            return self._around(function(*inputs, **named))
        with self:
            result = function(*inputs, **named)
        rest = self._sizes._replace(name=self._sizes.name + " result")
        return Request(self._memory, rest)._around(result)

    def _around(self, result: Any) -> Any:
        kind = type(result)
        if kind is GeneratorType:
            return self._generate(result)
        if kind is AsyncGeneratorType:
            return _relay(lambda: (self, result))()
        return self._await(result) if kind is CoroutineType else result

    async def _await(self, work: Any) -> Any:
        try:
            async with self:
                return await work
        finally:
            work.close()  # Or a refusal would leave it never awaited.

    def _generate(self, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Only its own steps work for the request: between them the thread is its caller's."""
        step: Callable[[Any], Any] = inner.send
        passed: list[Any] = [None]  # A list, so that no variable keeps a value alive.
        self.open()
        try:
            while True:
                with self:
                    try:
                        passed.append(step(passed.pop()))
                    except StopIteration as stop:
                        return stop.value
                try:
                    passed.append((yield passed.pop()))
                    step = inner.send
                except BaseException as error:
                    step, passed = inner.throw, [error]
        finally:
            self.close()


def _relay(begin: Callable[..., tuple[Request | None, Any]]) -> Callable[..., Any]:
    """As Request._generate, for the asynchronous generator that `begin` gives with its request."""

    async def relay(*inputs: Any, **named: Any) -> AsyncGenerator[Any, Any]:
        request, inner = begin(*inputs, **named)
        request = request or Request(None, _NO_SIZES)
        step: Callable[[Any], Awaitable[Any]] = inner.asend
        passed: list[Any] = [None]
        hold = request._hold()
        await _waiting.enter(hold)
        try:
            while True:
                async with request:
                    try:
                        passed.append(await step(passed.pop()))
                    except StopAsyncIteration:
                        return
                try:
                    passed.append((yield passed.pop()))
                    step = inner.asend
                except BaseException as error:
                    step, passed = inner.athrow, [error]
        finally:
            hold.release(True)

    return relay


def is_lazy(function: object) -> bool:
    """Whether calling it only makes a generator or a coroutine."""
    return (
        inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
    )


def as_requests(
    function: _Function, request_for: Callable[[tuple[Any, ...], dict[str, Any]], Request | None]
) -> _Function:
    """The result is of the function's own kind, since frameworks choose by that how to call it."""

    @runs_eagerly
    def call(*inputs: Any, **named: Any) -> Any:
        if (request := request_for(inputs, named)) is None:
            return function(*inputs, **named)
        return request.call(function, *inputs, **named)

    def generator(*inputs: Any, **named: Any) -> Any:
        return (yield from call(*inputs, **named))

    async def coroutine(*inputs: Any, **named: Any) -> Any:
        return await call(*inputs, **named)

    def begin(*inputs: Any, **named: Any) -> tuple[Request | None, Any]:
        return request_for(inputs, named), function(*inputs, **named)

    wrapper: Callable[..., Any] = call
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = _relay(begin)
    return cast(_Function, functools.wraps(function)(wrapper))


def _work_for(request: Request, function: Any, /, *inputs: Any, **named: Any) -> Any:
    """It lets go before the future is done, so that whoever waits for that can end the request."""
    with request:
        request.close()
        return function(*inputs, **named)


@runs_eagerly
def _stop_following() -> None:
    """A wrapper that another library has put around this one keeps it, and it then does nothing."""
    present: Any = ThreadPoolExecutor.submit
    if not list(_followers) and getattr(present, "_follows_requests", None) is present:
        ThreadPoolExecutor.submit = vars(present)["__wrapped__"]  # type: ignore[method-assign]


def follow_thread_pools(owner: object) -> None:
    """Has work that a request submits to a ThreadPoolExecutor hold that request until it is done.

    Otherwise it would queue as a new request, behind others, while its own request waits for it.
    It is undone when the last owner has gone.
    """
    plain: Callable[..., Any] = ThreadPoolExecutor.submit
    _followers.add(owner)
    weakref.finalize(owner, _stop_following).atexit = False  # type: ignore[misc]
    if getattr(plain, "_follows_requests", False):
        return

    @functools.wraps(plain)
    @runs_eagerly
    def submit(self: ThreadPoolExecutor, function: Any, /, *inputs: Any, **named: Any) -> Any:
        if not native.has_request():
            return plain(self, function, *inputs, **named)
        request = Request(None, _NO_SIZES).open()
        future: Future[Any] = plain(self, _work_for, request, function, *inputs, **named)
        future.add_done_callback(lambda _: request.close())  # It may be cancelled before it starts.
        return future

    vars(submit)["_follows_requests"] = submit
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


def refuse_green_threads() -> None:
    """A request that waited would stop its whole thread, and so the request that it waits for."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if (gevent and gevent.is_module_patched("threading")) or (
        eventlet and eventlet.is_monkey_patched("thread")
    ):
        raise RuntimeError(
            "memory_limit and max_concurrent_runs need real threads, and gevent or eventlet has "
            "replaced them. Use threads or asyncio, as with gunicorn's gthread worker, or call "
            "patch_all(thread=False) and serve the model from gevent's thread pool"
        )
