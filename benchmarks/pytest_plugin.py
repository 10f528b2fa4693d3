"""The pytest plugin of `make device`: it skips tests whose peer is absent, and prints each failure when it occurs."""

from collections.abc import Generator
from typing import Any

import pytest

from benchmarks.peers import find_absent_peer


def _skip_if_peer_is_absent() -> Generator[None, Any, Any]:
    report = yield
    if report.failed and (peer := find_absent_peer(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"{peer} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, Any]:
    return (yield from _skip_if_peer_is_absent())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    return (yield from _skip_if_peer_is_absent())


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:  # pytest's own summary is lost if the stage times out
        print(f"\n{report.longreprtext}", flush=True)
