"""The server: its addresses and its sessions."""

import asyncio
import gc
import socket
import threading

import pytest
from bokeh.client import pull_session
from bokeh.models import Plot
from bokeh.server.util import check_allowlist
from browsing import small_run

from dask_ballast import BallastError
from dask_ballast.dashboards import addresses, server
from dask_ballast.dashboards.page import Page


def test_the_origins_are_the_machines_own_names_and_those_that_are_given():
    own = f"{socket.gethostname().lower()}:8790"
    assert check_allowlist(own, addresses.own_origins("0.0.0.0", 8790))
    assert not check_allowlist("other.example:8790", addresses.own_origins("0.0.0.0", 8790))
    assert addresses.own_origins("127.0.0.1", 8790) == ["localhost:*", "127.0.0.1:*", "127.0.0.1:8790"]
    for given in ("hub.example", "https://Hub.example/user/a/lab", "hub.example:443"):
        assert check_allowlist("hub.example", [addresses.origin(given)])
        assert not check_allowlist("hub.example:81", [addresses.origin(given)])
    with pytest.raises(BallastError, match="--allow-origin"):
        addresses.origin("two hosts")
    with pytest.raises(BallastError, match="--prefix"):
        addresses.prefix("https://hub.example/user/a/")


@pytest.mark.long
def test_closed_pages_leave_no_sessions_and_no_models(tmp_path, monkeypatch):
    def visit(address):
        for _ in range(5):
            pull_session(url=address + "live").close()

    async def serve():
        running, _, address = server.start(tmp_path, "127.0.0.1", 0)
        visitor = threading.Thread(target=lambda: (asyncio.set_event_loop(asyncio.new_event_loop()), visit(address)))
        visitor.start()
        most = 0
        while visitor.is_alive() or running.get_sessions():
            most = max(most, len(running.get_sessions()))
            await asyncio.sleep(0.05)
        running.stop(wait=False)
        return most

    monkeypatch.setattr(server, "_SESSION_MILLISECONDS", 500)
    small_run(tmp_path, "closed")
    outcome = []
    thread = threading.Thread(target=lambda: outcome.append(asyncio.run(serve())))
    thread.start()
    thread.join()
    gc.collect()
    assert outcome[0] > 0
    assert not [each for each in gc.get_objects() if isinstance(each, Page | Plot)]
