"""What memplan exec puts on PYTHONPATH. Once the program has imported torch, it starts memplan.

Any Python that the program starts runs this, so it imports nothing that start-up has not.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _report(kind: str, text: str) -> None:
    """memplan/exec_report.h has the kinds."""
    folder = os.environ.get("MEMPLAN_EXEC_REPORT", "")
    if os.access(folder, os.W_OK):
        with open(os.path.join(folder, "events"), "a") as events:
            events.write(kind + " ".join(text.split()) + "\n")


def _import_own_package() -> None:
    """The one that belongs to the command, whether or not this Python has it installed."""
    from importlib.util import module_from_spec, spec_from_file_location

    path = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
    spec: Any = spec_from_file_location("memplan", path)
    package = sys.modules["memplan"] = module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules["memplan"]
        raise


def _start() -> None:
    try:
        if "memplan" not in sys.modules:
            _import_own_package()
        from memplan._exec import detect_runs

        detect_runs()
    except Exception as error:  # The program must run, and the summary says why it ran unplanned.
        _report("R", str(error))


def _watch_for_requests(targets: list[str]) -> None:
    __import__("named_requests")
    watcher = sys.modules.pop("named_requests").NamedRequests
    watcher(targets, lambda target: _report("Q", target))


class _AfterImports:
    """Finds torch and memplan as the other finders do, and starts once neither is half loaded."""

    def __init__(self) -> None:
        self._loading = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ("torch", "memplan"):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (one.find_spec(name, path, target) for one in others if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "get_source"):
            self._follow(spec.loader, name)
        return spec

    def _follow(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            if module.__name__ != name:
                execute(module)
                return
            self._loading += 1
            try:
                execute(module)
            finally:
                self._loading -= 1
            if self._loading == 0 and self in sys.meta_path:
                sys.meta_path.remove(self)
                _start()

        loader.exec_module = exec_module


def _import_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if "torch" in sys.modules:
    _start()
else:
    sys.meta_path.insert(0, _AfterImports())
if _targets := os.environ.get("MEMPLAN_EXEC_REQUESTS", "").split():
    _watch_for_requests(_targets)
_import_users_own()
