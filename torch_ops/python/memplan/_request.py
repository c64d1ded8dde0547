"""memory.request(): all the work for one caller, admitted once."""

import functools
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType, GeneratorType, TracebackType
from typing import Any, NamedTuple, TypeVar, cast

from typing_extensions import Self

from memplan import _waiting
from memplan._capture import runs_eagerly
from memplan._errors import raise_if_refusal
from memplan._library import native
from memplan._sizes import Sizes, sizes_of_call

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Entry(NamedTuple):
    """What one `with` has changed."""

    thread: int
    handle: native.Request
    before: native.Request | None
    forks: native.ForkBinding | None


class Request:
    """Use it with `with`, with `async with`, or as a decorator. Without a limit it does nothing.

    While it is open, entering it again on any thread joins it, and so does entering another request
    inside it. It ends when all have left.
    """

    def __init__(self, memory: native.Memory, sizes: Sizes) -> None:
        self._memory, self._sizes = memory, sizes
        self._handle: native.Request | None = None
        self._opened: native.Request | None = None
        self._entries: list[_Entry | None] = []

    def _join(self) -> native.Request | None:
        for handle in (self._handle, native.current_request()):
            if handle is not None and handle.try_join():
                return handle
        return None

    @runs_eagerly
    def _acquire(self) -> native.Request | None:
        handle = self._join()
        if handle is None and (handle := native.make_request(self._memory, *self._sizes)):
            handle.enter()
        self._handle = handle
        return handle

    async def _acquire_later(self) -> native.Request | None:
        handle = self._join()
        if handle is None and (handle := native.make_request(self._memory, *self._sizes)):
            await _waiting.enter(handle)
        self._handle = handle
        return handle

    def open(self) -> Self:
        """Waits until it may start, for a thread that will hand it on. close() must follow."""
        if self._opened is not None:
            raise RuntimeError("the request is open already")
        self._opened = self._acquire()
        return self

    def close(self) -> None:
        """Undoes open(). Any thread may call it."""
        handle, self._opened = self._opened, None
        if handle is not None:
            handle.release(True)

    def _bind(self, handle: native.Request | None, follows_forks: bool) -> Self:
        entry = None
        if handle is not None:
            forks = handle.bind_forks() if follows_forks else None
            entry = _Entry(threading.get_ident(), handle, native.swap_request(handle), forks)
        self._entries.append(entry)
        return self

    @runs_eagerly
    def __enter__(self) -> Self:
        return self._bind(self._acquire(), True)

    @runs_eagerly
    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        thread = threading.get_ident()
        entries = self._entries[::-1]
        entry = next((one for one in entries if one and one.thread == thread), entries[0])
        self._entries.remove(entry)
        if entry is None:
            return
        # A generator may end in another context than it began in, whose request must stay.
        if (present := native.swap_request(entry.before)) is not entry.handle:
            native.swap_request(present)
        if entry.forks is not None:
            entry.forks.undo()
        entry.handle.release(error is None)
        if error is not None:
            raise_if_refusal(error)

    async def __aenter__(self) -> Self:
        # The loop's thread works for many requests in turn, so it carries none of them to forks.
        return self._bind(await self._acquire_later(), False)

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
        handle, completed = self._acquire(), False
        step: Callable[[Any], Any] = inner.send
        passed: list[Any] = [None]  # A list, so that no variable keeps a value alive.
        try:
            while True:
                try:
                    passed.append(within(handle, step, passed.pop()))
                except StopIteration as stop:
                    completed = True
                    return stop.value
                try:
                    passed.append((yield passed.pop()))
                    step = inner.send
                except BaseException as error:
                    step, passed = inner.throw, [error]
        finally:
            if handle is not None:
                handle.release(completed)


def _relay(begin: Callable[..., tuple[Request | None, Any]]) -> Callable[..., Any]:
    """As Request._generate, for the asynchronous generator that `begin` gives with its request."""

    async def relay(*inputs: Any, **named: Any) -> AsyncGenerator[Any, Any]:
        request, inner = begin(*inputs, **named)
        handle, completed = request and await request._acquire_later(), False
        step: Callable[[Any], Awaitable[Any]] = inner.asend
        passed: list[Any] = [None]
        try:
            while True:
                before = native.swap_request(handle) if handle else None
                try:
                    passed.append(await step(passed.pop()))
                except StopAsyncIteration:
                    completed = True
                    return
                finally:
                    if handle:
                        native.swap_request(before)
                try:
                    passed.append((yield passed.pop()))
                    step = inner.asend
                except BaseException as error:
                    step, passed = inner.athrow, [error]
        finally:
            if handle:
                handle.release(completed)

    return relay


def is_lazy(function: object) -> bool:
    """Whether calling it only makes a generator or a coroutine."""
    return (
        inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
    )


def within(handle: native.Request | None, function: Any, /, *inputs: Any, **named: Any) -> Any:
    before = native.swap_request(handle)
    try:
        return function(*inputs, **named)
    except RuntimeError as error:
        raise_if_refusal(error)
        raise
    finally:
        native.swap_request(before)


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


def follow_thread_pools() -> None:
    """Has work that a request submits to a ThreadPoolExecutor draw on that request.

    Otherwise it would queue as a new request, behind others, while its own request waits for it.
    """
    plain: Callable[..., Any] = ThreadPoolExecutor.submit
    if getattr(plain, "_follows_requests", False):
        return

    @functools.wraps(plain)
    @runs_eagerly
    def submit(self: ThreadPoolExecutor, function: Any, /, *inputs: Any, **named: Any) -> Any:
        if (handle := native.current_request()) is None:
            return plain(self, function, *inputs, **named)
        return plain(self, within, handle, function, *inputs, **named)

    vars(submit)["_follows_requests"] = True
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]
