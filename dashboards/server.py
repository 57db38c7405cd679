"""The Bokeh server. It reads the store, and knows no cluster."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.document import Document
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets

from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.dashboards.blocks import CSS
from dask_ballast.dashboards.pages import ROUTES, Page
from dask_ballast.store.errors import BallastError

LOOPBACK = "127.0.0.1"
# A page has this long to connect, and its session ends this long after it is closed.
_SESSION_MILLISECONDS = 10_000


class _Site(BokehTornado):
    def resources(self, *args: Any, **kwargs: Any) -> Resources:
        # Bokeh would also send WebGL and MathJax, which double the download and are never used.
        return super().resources(*args, **kwargs).clone(components=["bokeh", "bokeh-widgets", "bokeh-tables"])


def _open(page: type[Page], store: StoredRuns, document: Document) -> None:
    request: Any = document.session_context.request  # type: ignore[union-attr]
    document.template = (files(__package__) / "live.html").read_text("utf-8")  # type: ignore[assignment]
    document.template_variables["css"] = CSS
    page(document, store, {name: given[-1].decode(errors="replace") for name, given in request.arguments.items()})


def start(store: Path, host: str, port: int) -> tuple[BaseServer, str]:
    """Serve on the running event loop. Returns the server and its address."""
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise BallastError(f"cannot listen on {host}, port {port} ({error.strerror}); choose another --port") from None
    port = sockets[0].getsockname()[1]
    named = host if host not in ("0.0.0.0", "::") else socket.gethostname()
    opened = StoredRuns(store)
    site = _Site(
        {route: Application(FunctionHandler(partial(_open, page, opened))) for route, page in ROUTES.items()},
        # Any local port, for tunnels. A page of another site gets no data.
        extra_websocket_origins=["localhost:*", f"{LOOPBACK}:*", f"{named}:{port}"],
        unused_session_lifetime_milliseconds=_SESSION_MILLISECONDS,
        check_unused_sessions_milliseconds=_SESSION_MILLISECONDS // 5,
    )
    http = HTTPServer(site)
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), site, http)
    server.start()
    return server, f"http://{named}:{port}/"


def serve(store: Path, host: str, port: int, announce: Callable[[str], object]) -> None:
    """Until interrupted."""

    async def run() -> None:
        announce(start(store, host, port)[1])
        await asyncio.Event().wait()

    # Both complain whenever a page is closed while it is being updated.
    for name in ("tornado.access", "bokeh.server"):
        logging.getLogger(name).setLevel(logging.ERROR)
    asyncio.run(run())


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    serve(Path(sys.argv[1]), LOOPBACK, 0, partial(print, flush=True))
