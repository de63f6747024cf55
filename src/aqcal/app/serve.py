"""The `serve` command."""

import logging
import signal
import socket
import tempfile
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

from aqcal.errors import InputError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8765


def serve(*, port: int | None = None, browser: bool = True) -> None:
    """Do the same jobs in a browser. The page is served to this machine only, and needs no network.

    Parameters
    ----------
    port
        The port to listen on. By default 8765, or any free one if that is taken.
    browser
        Open the page in the default browser.
    """
    from werkzeug.serving import make_server

    from aqcal.app.jobs import Runner
    from aqcal.app.pages import create_app

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        listener = cleanup.enter_context(_listen(port))
        for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):  # clean up as after Ctrl-C
            signal.signal(getattr(signal, name), signal.default_int_handler)
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="aqcal-")))
        runner = Runner()
        cleanup.callback(runner.close)
        app = create_app(folder, runner)
        cleanup.callback(lambda: [space.close() for space in list(app.extensions["workspaces"].values())])
        server = make_server(LOOPBACK, 0, app, threaded=True, fd=listener.fileno())
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        print(f"aqcal is at {address}\nPress Ctrl-C to stop it and delete its temporary files.", flush=True)
        if browser:
            Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        server.serve_forever()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
