"""The Bokeh server. It reads the store and never connects to a cluster."""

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
# At shutdown: how long to wait for browsers to acknowledge the final refresh, and how often to retry.
_FINAL_REFRESH_SECONDS, _RETRY_SECONDS = 10, 0.1
# A killed parent's pipe closes before its process is gone. Only after that does its run read as interrupted.
_PARENT_EXIT_SECONDS = 0.3


class _NoStoreHeader(OutputTransform):
    """Forbids caching of HTML. A page embeds a session token that expires, so Back must fetch the page again."""

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        if headers.get("Content-Type", "").startswith("text/html"):
            headers["Cache-Control"] = "no-store"
        return status_code, headers, chunk


class DashboardApp(BokehTornado):
    """``reopen`` is set under ``--dashboard``: the command that pages suggest after this server has exited."""

    def __init__(self, store: Path, origins: list[str], prefix: str, reopen: str) -> None:
        self._store, self._url_prefix, self._reopen = StoredRuns(store), prefix, reopen
        self._parent, self._started = os.getppid(), time.time()
        self._pages: dict[Document, Page] = {}
        self._loading: set[Document] = set()
        super().__init__(
            {route: Application(FunctionHandler(partial(self._open, page))) for route, page in ROUTES.items()},
            extra_websocket_origins=origins,
            unused_session_lifetime_milliseconds=_SESSION_MILLISECONDS,
            check_unused_sessions_milliseconds=_SESSION_MILLISECONDS // 5,
        )
        self.add_transform(_NoStoreHeader)

    def resources(self, *args: Any, **kwargs: Any) -> Resources:
        # Bokeh would also send WebGL and MathJax, which double the download and are never used.
        components: Any = ["bokeh", "bokeh-widgets", "bokeh-tables"]
        versioner = StaticHandler.append_version
        return Resources(
            mode="server", root_url=f"{self._url_prefix}/", path_versioner=versioner, components=components
        )

    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        """Some proxies pass the prefix on and some take it off, so paths are served with it and without."""
        if self._url_prefix and f"{request.path}/".startswith(f"{self._url_prefix}/"):
            request.path = request.path.removeprefix(self._url_prefix) or "/"
        return super().find_handler(request, **kwargs)

    def _open(self, page: type[Page], document: Document) -> None:
        request: Any = document.session_context.request  # type: ignore[union-attr]
        template, script = ((files(__package__) / name).read_text("utf-8") for name in ("live.html", "live.js"))
        document.template = template  # type: ignore[assignment]
        document.template_variables.update(css=CSS, script=script, prefix=self._url_prefix, reopen=self._reopen)
        # Bokeh would reconnect with the token of a destroyed session. The page reloads itself instead.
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
        """Wait until every open or loading page has acknowledged a refresh, or until the timeout."""
        deadline = time.monotonic() + _FINAL_REFRESH_SECONDS
        while time.monotonic() < deadline:
            sessions = [session for route in ROUTES for session in self.get_sessions(route)]
            expected = [each.document for each in sessions if each.connection_count or each.document in self._loading]
            if not (pending := [document for document in expected if not self._pages[document].acknowledged]):
                return
            for document in pending:
                document.add_next_tick_callback(self._pages[document].final_refresh)
            await asyncio.sleep(_RETRY_SECONDS)


def start(
    store: Path, host: str, port: int, prefix: str = "", origins: Sequence[str] = (), reopen: str = ""
) -> tuple[BaseServer, DashboardApp, str]:
    """Serve on the running event loop. Return the server, its application and its URL."""
    prefix, origins = addresses.prefix(prefix), [addresses.origin(each) for each in origins]
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise BallastError(f"cannot listen on {host}, port {port} ({error.strerror}); choose another --port") from None
    port = sockets[0].getsockname()[1]
    app = DashboardApp(store, [*addresses.own_origins(host, port), *origins], prefix, reopen)
    http = HTTPServer(app)
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), app, http)
    server.start()
    url_host = socket.gethostname() if host in addresses.EVERYWHERE else addresses.bracketed(host)
    return server, app, f"http://{url_host}:{port}{prefix}/"


def serve(
    store: Path, host: str, port: int, announce: Callable[[str], object], prefix: str = "", origins: Sequence[str] = ()
) -> None:
    """Serve until interrupted. ``announce`` is called with the URL."""

    async def run() -> None:
        announce(start(store, host, port, prefix, origins)[2])
        await asyncio.Event().wait()

    _run_server(run())


async def _serve_for_parent(store: Path, reopen: str) -> None:
    """Serve for ``--dashboard`` until stdin gives a line (the run ended) or EOF (the parent died)."""
    loop = asyncio.get_running_loop()
    stdin_byte: asyncio.Future[bytes] = loop.create_future()
    _, app, address = start(store, addresses.LOOPBACK, 0, reopen=reopen)
    print(address, flush=True)
    # os.read, because Python cannot exit while a thread is blocked in a buffered read.
    listen = partial(os.read, sys.stdin.fileno(), 1)
    threading.Thread(target=lambda: loop.call_soon_threadsafe(stdin_byte.set_result, listen()), daemon=True).start()
    if not await stdin_byte:
        await asyncio.sleep(_PARENT_EXIT_SECONDS)
    await app.final_refresh()
    logging.disable()  # Tornado would log each message still in flight


def _run_server(serving: Any) -> None:
    # Both log warnings whenever a page is closed while it is being updated.
    for name in ("tornado.access", "bokeh.server"):
        logging.getLogger(name).setLevel(logging.ERROR)
    gc.freeze()  # keeps imported modules out of full collections, which would slow the building of a page
    asyncio.run(serving)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _run_server(_serve_for_parent(Path(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # skip interpreter shutdown: the parent is waiting, and there is nothing to save


if __name__ == "__main__":
    main()
