"""`shmspill doctor`, as its JSON report."""

import json
from typing import Any

from . import COMMAND
from .box import Box

Report = dict[str, Any]


def doctor(box: Box, *words: object, status: int = 0, before: tuple[object, ...] = (), **options: Any) -> Report:
    done = box.run(*before, COMMAND, "doctor", "--json", *words, **options)
    assert done.returncode == status, done
    report: Report = json.loads(done.stdout)
    assert all(finding["remedy"] for finding in report["findings"] if finding["level"] != "ok")
    return report


def diagnose(box: Box, log: str | bytes) -> Report:
    (box.tmp / "job.log").write_bytes(log if isinstance(log, bytes) else log.encode())
    return doctor(box, "--log", box.tmp / "job.log")


def said(report: Report, *levels: str) -> str:
    """The findings of these levels, one on each line."""
    return "\n".join(f"{each['message']} -> {each['remedy']}" for each in report["findings"] if each["level"] in levels)


def checks(report: Report) -> set[str]:
    return {each["check"] for each in report["findings"]} - {"transports"}
