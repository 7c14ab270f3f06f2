"""Running a real program without the library, and then with it."""

import re
import shlex
from typing import Any

from .box import PRELOAD, Box, Env, warnings
from .doctor import checks, diagnose

NO_ROOM = "No space left on device|[Bb]us error|ended with -7"


def assert_doctor_blames_room(box: Box, log: str) -> None:
    found = checks(report := diagnose(box, log))
    assert found and found <= {"out-of-room", "bus-error", "maybe-out-of-room"}, (report, log)


def printed_settings(stderr: str) -> dict[str, str]:
    """What a shell would make of the assignments that end the library's one line."""
    (line,) = warnings(stderr)
    assignments = re.search("SHMSPILL_[A-Z]+=.*", line)
    assert assignments, line
    return dict(word.split("=", 1) for word in shlex.split(assignments[0]))


def rescued(
    box: Box, *command: object, failure: str = NO_ROOM, env: Env | None = None, shm: str = "64m", **options: Any
) -> str:
    """Shows that a job fails for lack of room, and passes with the library. Returns what it then printed."""
    box.shm(shm)
    # Under a shell, as in an entrypoint: it is the shell that prints "Bus error".
    said = box.fails("sh", "-c", '"$@"; exit', "sh", *command, env=env, **options)
    if re.search(failure, said):
        box.shm(shm)
        assert_doctor_blames_room(box, said)
    else:
        # The words depend on timing: a launcher may lose a rank's message, or report the ranks that it then
        # killed. Room was the cause if nothing but more room makes the job pass.
        box.shm("8g")
        box.ok(*command, env=env, **options)
        box.shm(shm)
    done = box.ok(*command, env={**(env or {}), **PRELOAD}, **options)
    assert warnings(done.stderr) == []
    box.assert_nothing_remains()
    return done.stdout
