"""Fixtures that every test may use."""

import os
from pathlib import Path

import pytest
from browser import chromium, open_report  # noqa: F401
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, formats and oracles. Tests that need it skip without it."""
    if not os.environ.get("AQCAL_DATA"):
        pytest.skip("AQCAL_DATA is not set")
    return Path(os.environ["AQCAL_DATA"]).resolve()
