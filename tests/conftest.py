"""Fixtures that every test may use."""

import os
from pathlib import Path

import pytest
from browser import chromium, open_report  # noqa: F401
from databases import database, postgresql  # noqa: F401
from hypothesis import settings
from services import no_live_service, services  # noqa: F401

from aqcal import parallel
from aqcal.errors import as_flag, spelling_options

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # without it, scikit-learn skips one of its own checks
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def options_as_flags():
    """Errors and notes name options as the shell does, so that a test can match `--timezone`."""
    with spelling_options(as_flag):
        yield


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    """Work stays in this process however slow the machine is, unless a test says otherwise."""
    monkeypatch.setattr(parallel, "WORTH_A_PROCESS", float("inf"))


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, formats and oracles. Tests that need it skip without it."""
    if not os.environ.get("AQCAL_DATA"):
        pytest.skip("AQCAL_DATA is not set")
    return Path(os.environ["AQCAL_DATA"]).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With AQCAL_NO_SKIPS set, everything that the tests need is there, so a skipped test is a failed one."""
    report = yield
    if report.skipped and os.environ.get("AQCAL_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skipped although AQCAL_NO_SKIPS is set: {report.longrepr[-1]}"
    return report
