"""Running a real program without the library, and then with it."""

import re
import shlex
from collections.abc import Sequence
from subprocess import CompletedProcess
from typing import Any

from .box import PRELOAD, Box, Env, warnings
from .doctor import checks, diagnose

Run = CompletedProcess[str]
NO_ROOM = "No space left on device|[Bb]us error|ended with -7"


def assert_doctor_blames_room(box: Box, log: str) -> None:
    found = checks(report := diagnose(box, log))
    assert found and found <= {"out-of-room", "bus-error", "maybe-out-of-room"}, (report, log)


def printed_settings(stderr: str) -> dict[str, str]:
    """What a shell would make of the assignments that end the library's one line."""
    (line,) = warnings(stderr)
    assignments = re.search("SHMSPILL_[A-Z_]+=.*", line)
    assert assignments, line
    return dict(word.split("=", 1) for word in shlex.split(assignments[0]))


def assert_rescued(bare: Run, preloaded: Run, failure: str = NO_ROOM, said: Sequence[str] = ()) -> str:
    """Judges two runs of one job, wherever they ran. Returns what the second printed.

    `said` is the first clause of each line that the library may print.
    """
    assert bare.returncode != 0 and re.search(failure, _output(bare)), bare
    assert preloaded.returncode == 0, preloaded
    assert [line.split(": ")[1] for line in warnings(_output(preloaded))] == list(said), preloaded
    return preloaded.stdout


def _output(run: Run) -> str:
    return f"{run.stdout}\n{run.stderr or ''}"


def bare_then_preloaded(
    box: Box, *command: object, failure: str = NO_ROOM, env: Env | None = None, shm: str = "64m", **options: Any
) -> str:
    """Runs a job in the box both ways, for `assert_rescued`. The doctor must know the failure, and nothing may remain."""
    box.shm(shm)
    # Under a shell, as in an entrypoint: it is the shell that prints "Bus error".
    bare = box.run("sh", "-c", '"$@"; exit', "sh", *command, env=env, **options)
    assert bare.returncode != 0, bare
    if re.search(failure, _output(bare)):
        box.shm(shm)
        assert_doctor_blames_room(box, _output(bare))
    else:
        # The words depend on timing: a launcher may lose a rank's message, or report the ranks that it then
        # killed. Room was the cause if nothing but more room makes the job pass.
        box.shm("8g")
        box.ok(*command, env=env, **options)
        box.shm(shm)
        failure = ""
    output = assert_rescued(bare, box.ok(*command, env={**(env or {}), **PRELOAD}, **options), failure)
    box.assert_nothing_remains()
    return output
