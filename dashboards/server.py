"""The Bokeh server. It reads the store, and knows no cluster."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.document import Document
from bokeh.events import DocumentReady
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.server.views.static_handler import StaticHandler
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import OutputTransform

from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.dashboards import addresses
from dask_ballast.dashboards.blocks import CSS
from dask_ballast.dashboards.page import Page
from dask_ballast.dashboards.pages import ROUTES
from dask_ballast.store.errors import BallastError

# A page has this long to connect, and its session ends this long after it is closed.
_SESSION_MILLISECONDS = 10_000
# The longest that an ending server waits for a browser that does not answer, and how often it asks.
_FINAL_REFRESH_SECONDS, _ASKING_SECONDS = 10, 0.1
# A killed parent's files close before it is seen to be dead, and its run to be interrupted.
_DYING_SECONDS = 0.3


class _NeverStored(OutputTransform):
    """A page holds a token that expires, so the browser must ask for it again when the reader goes back."""

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        if headers.get("Content-Type", "").startswith("text/html"):
            headers["Cache-Control"] = "no-store"
        return status_code, headers, chunk


class DashboardApp(BokehTornado):
    """``reopen`` is the command that pages name once a server that ends with its run has ended."""

    def __init__(self, store: Path, origins: list[str], prefix: str, reopen: str) -> None:
        self._store, self._below, self._reopen = StoredRuns(store), prefix, reopen
        self._parent, self._started = os.getppid(), time.time()
        self._pages: dict[Document, Page] = {}
        self._loading: set[Document] = set()
        super().__init__(
            {route: Application(FunctionHandler(partial(self._open, page))) for route, page in ROUTES.items()},
            extra_websocket_origins=origins,
            unused_session_lifetime_milliseconds=_SESSION_MILLISECONDS,
            check_unused_sessions_milliseconds=_SESSION_MILLISECONDS // 5,
        )
        self.add_transform(_NeverStored)

    def resources(self, *args: Any, **kwargs: Any) -> Resources:
        # Bokeh would also send WebGL and MathJax, which double the download and are never used.
        components: Any = ["bokeh", "bokeh-widgets", "bokeh-tables"]
        versioner = StaticHandler.append_version
        return Resources(mode="server", root_url=f"{self._below}/", path_versioner=versioner, components=components)

    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        """Some proxies pass the prefix on and some take it off, so paths are served with it and without."""
        if self._below and f"{request.path}/".startswith(f"{self._below}/"):
            request.path = request.path.removeprefix(self._below) or "/"
        return super().find_handler(request, **kwargs)

    def _open(self, page: type[Page], document: Document) -> None:
        request: Any = document.session_context.request  # type: ignore[union-attr]
        template, script = ((files(__package__) / name).read_text("utf-8") for name in ("live.html", "live.js"))
        document.template = template  # type: ignore[assignment]
        document.template_variables.update(css=CSS, script=script, prefix=self._below, reopen=self._reopen)
        # Bokeh would come back with the token of a session that is gone. The page reloads itself instead.
        document.config.reconnect_session = document.config.notify_connection_status = False
        arguments = {name: given[-1].decode(errors="replace") for name, given in request.arguments.items()}
        if self._reopen:  # the run to follow is one of the command that started this server
            arguments |= {"process": str(self._parent), "after": str(self._started)}
        self._pages[document] = page(document, self._store, arguments)
        self._loading.add(document)
        document.on_event(DocumentReady, lambda event: self._loading.discard(document))
        document.on_session_destroyed(lambda context: self._forget(document))

    def _forget(self, document: Document) -> None:
        del self._pages[document]
        self._loading.discard(document)

    async def final_refresh(self) -> None:
        """Returns when every page that is open, or on its way, shows what the store holds now."""
        deadline = time.monotonic() + _FINAL_REFRESH_SECONDS
        while time.monotonic() < deadline:
            sessions = [session for route in ROUTES for session in self.get_sessions(route)]
            expected = [each.document for each in sessions if each.connection_count or each.document in self._loading]
            if not (behind := [document for document in expected if not self._pages[document].seen]):
                return
            for document in behind:
                document.add_next_tick_callback(self._pages[document].final_refresh)
            await asyncio.sleep(_ASKING_SECONDS)


def start(
    store: Path, host: str, port: int, prefix: str = "", origins: Sequence[str] = (), reopen: str = ""
) -> tuple[BaseServer, DashboardApp, str]:
    """Serve on the running event loop. Returns the server, its site and its address."""
    prefix, origins = addresses.prefix(prefix), [addresses.origin(each) for each in origins]
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise BallastError(f"cannot listen on {host}, port {port} ({error.strerror}); choose another --port") from None
    port = sockets[0].getsockname()[1]
    site = DashboardApp(store, [*addresses.own_origins(host, port), *origins], prefix, reopen)
    http = HTTPServer(site)
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), site, http)
    server.start()
    named = socket.gethostname() if host in addresses.EVERYWHERE else addresses.bracketed(host)
    return server, site, f"http://{named}:{port}{prefix}/"


def serve(
    store: Path, host: str, port: int, announce: Callable[[str], object], prefix: str = "", origins: Sequence[str] = ()
) -> None:
    """Until interrupted."""

    async def run() -> None:
        announce(start(store, host, port, prefix, origins)[2])
        await asyncio.Event().wait()

    _quietly(run())


async def _serve_beside(store: Path, reopen: str) -> None:
    """A line of input says that the run has ended; the end of input, that the parent has."""
    loop = asyncio.get_running_loop()
    told: asyncio.Future[bytes] = loop.create_future()
    _, site, address = start(store, addresses.LOOPBACK, 0, reopen=reopen)
    print(address, flush=True)
    # Unbuffered, since Python cannot exit while a thread waits in a buffer.
    listen = partial(os.read, sys.stdin.fileno(), 1)
    threading.Thread(target=lambda: loop.call_soon_threadsafe(told.set_result, listen()), daemon=True).start()
    if not await told:
        await asyncio.sleep(_DYING_SECONDS)
    await site.final_refresh()
    logging.disable()  # Tornado would log each message that was still on its way


def _quietly(serving: Any) -> None:
    # Both complain whenever a page is closed while it is being updated.
    for name in ("tornado.access", "bokeh.server"):
        logging.getLogger(name).setLevel(logging.ERROR)
    gc.freeze()  # or every full collection, in the midst of making a page, goes through all the libraries
    asyncio.run(serving)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _quietly(_serve_beside(Path(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # the command waits for this, and there is nothing to save


if __name__ == "__main__":
    main()
