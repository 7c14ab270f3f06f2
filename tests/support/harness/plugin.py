"""Selects the plain or the full run, gives each test a sandbox, and holds CI to skipping nothing but the GPU."""

import inspect
import os
from collections.abc import Generator
from typing import Any

import pytest

from . import Missing, NoGpu, selection, shared_machine
from .box import Box, in_box

LEFT_OUT = "left to the full run"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="add third-party programs, Docker, qemu and packages")


def names_tests(config: pytest.Config) -> bool:
    """Whether the command line chooses tests, by path, -k or -m. Those run whatever they need."""
    return config.args_source == pytest.Config.ArgsSource.ARGS or bool(config.option.keyword or config.option.markexpr)


def pytest_configure(config: pytest.Config) -> None:
    selection.is_plain = not (config.option.full or names_tests(config))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # Not removed from `items`, since a parallel run's summary would then not count them.
    for item in items:
        if selection.is_plain and item.get_closest_marker("full"):
            item.add_marker(pytest.mark.skip(reason=LEFT_OUT))


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int:
    """Two for each core, since most tests spend their time waiting for a keeper to exit."""
    return 0 if names_tests(config) else min(2 * len(os.sched_getaffinity(0)), 8)


@pytest.fixture
def box() -> None:
    """The test gets a `Box`. It can only be made inside the sandbox, after the other fixtures."""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if pyfuncitem.get_closest_marker("outside"):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    def work(box: Box) -> None:
        pyfuncitem.obj(**{name: box if name == "box" else value for name, value in arguments.items()})

    try:
        return in_box(work) or True
    except AssertionError as failure:
        report = str(failure)
    pytest.fail(report, pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Generator[None, Any, Any]:
    try:
        return (yield)
    except selection.NeedsFullRun:
        pytest.skip(LEFT_OUT)
    except Missing as missing:
        if os.environ.get("CI") and not isinstance(missing, NoGpu):
            pytest.fail(f"CI may not skip this: {missing}", pytrace=False)
        pytest.skip(str(missing))


pytest_runtest_call = pytest_runtest_setup


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown() -> Generator[None, Any, Any]:
    try:
        return (yield)
    finally:
        shared_machine.end_turn()


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    """A skip would say that this machine lacks something. These tests were not asked for."""
    if report.skipped and isinstance(report.longrepr, tuple) and report.longrepr[2].endswith(LEFT_OUT):
        return "deselected", "-", "DESELECTED"
    return None
