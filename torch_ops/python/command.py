#!python
"""The memplan command of a wheel. It does not import the package, which would import torch."""

import runpy
from importlib.util import find_spec
from pathlib import Path

package = find_spec("memplan")
if package is None or package.origin is None:
    raise SystemExit("memplan: the Python package is missing. Install it again")
runpy.run_path(str(Path(package.origin).with_name("__main__.py")), run_name="__main__")
