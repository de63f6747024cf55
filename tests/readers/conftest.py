"""Small files for the reader's tests."""

import pytest

from aqcal.readers import read


@pytest.fixture
def save(tmp_path):
    """Write text or bytes under a name, and return the path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def rows(save):
    """Read some text, and return its rows as (time in UTC, value, ...) with the times as text."""

    def tidy(content, name="data.csv", **options):
        table = read(save(content, name), **options).table
        table = table.with_columns(table["time"].dt.strftime("%Y-%m-%d %H:%M:%S%.f"))
        return (table if table["device"][-1] else table.drop("device")).rows()

    return tidy
