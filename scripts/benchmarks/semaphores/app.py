"""The embeddings load as a WSGI application. The variable ARM names its arm."""

import gc
import json
import os
from typing import Any

from benchmarks.semaphores.loads import LOADS
from benchmarks.semaphores.service import start

serve = start(LOADS["embeddings"], os.environ["ARM"], workers=int(os.environ["WEB_CONCURRENCY"]))
gc.freeze()  # As the manual advises, so that an exiting worker copies fewer of the shared pages.


def app(request: dict[str, Any], respond: Any) -> list[bytes]:
    digest = serve(*json.load(request["wsgi.input"]))
    respond("200 OK", [])
    return [str(digest).encode()]
