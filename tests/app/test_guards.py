import io
import socket
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest

from aqcal.app import pages
from aqcal.cli import main


@pytest.fixture
def client(tmp_path):
    (tmp_path / "served").mkdir()
    return pages.create_app(tmp_path / "served", runner=None).test_client()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost"}, 303),
        ({"Host": "rebound.example"}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_its_own_page_is_answered(client, headers, status):
    assert client.post(client.get("/").location + "log/remove", headers=headers).status_code == status


def test_an_uploaded_name_is_never_a_path(client, tmp_path):
    home = client.get("/").location
    client.post(home + "log/add", data={"files": (io.BytesIO(b"text"), "../../escaped.csv")})
    (stored,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert stored.parent.parent == tmp_path / "served"
    assert "escaped" not in stored.name
    assert "escaped.csv" in client.get(home).text
    client.post(home + "close")
    assert not list((tmp_path / "served").iterdir())


def test_uploads_are_limited(client):
    client.application.config["MAX_CONTENT_LENGTH"] = 1000
    refused = client.post(client.get("/").location + "log/add", data={"files": (io.BytesIO(bytes(2000)), "big.csv")})
    assert (refused.status_code, "the limit is" in refused.text) == (413, True)


def test_an_answer_cannot_name_a_file_or_an_address(client):
    home = client.get("/").location
    for option in ("format", "output", "scheduler"):
        assert client.post(home + "fit/answer", data={"option": option, "typed": "x"}).status_code == 400
    assert client.get(home + "fit/files/../../secret").status_code == 404
    assert client.get("/guessed/fit/").status_code == 404


def test_it_listens_on_loopback_and_leaves_no_files(serve, tmp_path):
    with serve(tmp_path) as address:
        assert urlsplit(address).hostname == "127.0.0.1"
        with urlopen(address) as home:
            urlopen(Request(home.url + "examples", b"")).close()
        assert any(path.is_file() for path in tmp_path.rglob("*"))
    assert not list(tmp_path.iterdir())


def test_a_taken_port_is_a_clear_error(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--no-browser", "--port", str(taken.getsockname()[1])]) == 2
    assert "--port" in capsys.readouterr().err
