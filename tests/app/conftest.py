import os
import subprocess
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def running(folder):
    """`aqcal serve` on a free loopback port, with its temporary files in `folder`."""
    command = [sys.executable, "-m", "aqcal", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(folder)}
    ) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture
def serve():
    return running


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with running(tmp_path_factory.mktemp("served")) as found:
        yield found
