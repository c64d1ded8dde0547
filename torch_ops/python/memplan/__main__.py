"""Becomes the memplan command. It imports nothing of the package: see ../command.py."""

import os
import runpy
import signal
import sys
from pathlib import Path

package = Path(__file__).resolve().parent
command = package / runpy.run_path(str(package / "_build.py"))["COMMAND"]
os.environ.setdefault("MEMPLAN_PYTHON", sys.executable)
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(command, ["memplan", *sys.argv[1:]])
