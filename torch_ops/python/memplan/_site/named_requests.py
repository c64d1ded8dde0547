"""Makes requests of the functions that `memplan exec --request` names.

A function is changed in place, as a framework may already hold it by the time its module is loaded.
This runs before torch is imported, so it imports memplan only at a function's first call.
"""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, FunctionType
from typing import Any

# The first that fits a function's flags gives the code that takes its place. A function's code can
# only be replaced by one with as many free variables.
_BODIES = (
    (
        inspect.CO_ASYNC_GENERATOR,
        "async def",
        "async with _closing(_target(*_inputs, **_named)) as items:\n"
        "   async for item in items: yield item",
    ),
    (inspect.CO_COROUTINE, "async def", "return await _target(*_inputs, **_named)"),
    (inspect.CO_GENERATOR, "def", "return (yield from _target(*_inputs, **_named))"),
    (-1, "def", "return _target(*_inputs, **_named)"),
)
_TEMPLATE = """
def outer({free}):
 {keyword} request(*_inputs, _target, _closing, **_named):
  if False: [{free}]
  {body}
 return request
"""


def _make_a_request(function: FunctionType, name: str) -> None:
    code = function.__code__
    plain = FunctionType(
        code, function.__globals__, code.co_name, function.__defaults__, function.__closure__
    )
    plain.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(plain, function)
    del vars(plain)["__wrapped__"]
    vars(plain).update(vars(function))

    @functools.cache
    def as_request() -> Any:
        return sys.modules["memplan._exec"].as_named_requests(plain, name)

    def target(*inputs: Any, **named: Any) -> Any:
        import torch  # noqa: F401 (importing it starts memplan)

        return (as_request() if "memplan._exec" in sys.modules else plain)(*inputs, **named)

    keyword, body = next((key, body) for flag, key, body in _BODIES if code.co_flags & flag)
    free = [f"free_{index}" for index in range(len(code.co_freevars))]
    made: dict[str, Any] = {}
    exec(_TEMPLATE.format(free=", ".join(free), keyword=keyword, body=body), made)
    function.__code__ = made["outer"](*free).__code__
    function.__defaults__ = None
    function.__kwdefaults__ = {"_target": target, "_closing": contextlib.aclosing}
    vars(function)["__wrapped__"] = plain


def _find(names: dict[str, Any], path: str) -> FunctionType | None:
    first, *rest = path.split(".")
    found = names.get(first)
    for name in rest:
        found = inspect.getattr_static(found, name, None)
    found = getattr(found, "__func__", found)  # A static or a class method.
    return found if isinstance(found, FunctionType) else None


class NamedRequests:
    """Waits for the modules: as a finder for those that are imported, and a tracer for the main."""

    def __init__(self, targets: list[str], report: Callable[[str], None]) -> None:
        self._report = report
        self._paths: dict[str, list[str]] = {}
        for target in dict.fromkeys(targets):
            module, _, path = target.partition(":")
            self._paths.setdefault(module, []).append(path)
        # With -m, the module's name is not in sys.argv yet.
        script = os.path.splitext(os.path.basename(sys.argv[0]))[0]
        if script == "-m":
            script = sys.orig_argv[len(sys.orig_argv) - len(sys.argv)]
        self._in_main = {
            path: module for module in (script, "__main__") for path in self._paths.get(module, [])
        }
        sys.meta_path.insert(0, self)
        if self._in_main:
            sys.settrace(self._on_call)

    def _adopt(self, names: dict[str, Any], module: str, path: str) -> bool:
        function = _find(names, path)
        if function is not None and "_target" not in (function.__kwdefaults__ or ()):
            _make_a_request(function, path)
            self._report(f"{module}:{path}")
        return function is not None

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        is_main = (
            frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
        )
        return self._on_line_of_main if is_main else None

    def _on_line_of_main(self, frame: FrameType, event: str, _argument: object) -> Any:
        for path, module in list(self._in_main.items()):
            if self._adopt(frame.f_globals, module, path):
                del self._in_main[path]
        if self._in_main and event != "return":
            return self._on_line_of_main
        sys.settrace(None)
        return None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._paths:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (one.find_spec(name, path, target) for one in others if hasattr(one, "find_spec"))
        spec: ModuleSpec | None = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "get_source"):
            execute = loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                for its_path in self._paths.get(module.__name__, []):
                    self._adopt(vars(module), module.__name__, its_path)

            loader.exec_module = exec_module
        return spec
