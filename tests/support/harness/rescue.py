"""Running a real program without the library, and then with it."""

import re
from typing import Any

from .box import PRELOAD, Box, Env, warnings
from .doctor import checks, diagnose

NO_ROOM = "No space left on device|[Bb]us error|ended with -7"


def assert_doctor_blames_room(box: Box, log: str) -> None:
    found = checks(report := diagnose(box, log))
    assert found and found <= {"out-of-room", "bus-error", "maybe-out-of-room"}, (report, log)


def rescued(box: Box, *command: object, failure: str = NO_ROOM, env: Env | None = None, **options: Any) -> str:
    """Shows that a job fails for lack of room, and passes with the library. Returns what it then printed."""
    # Under a shell, as in an entrypoint: it is the shell that prints "Bus error".
    said = box.fails("sh", "-c", '"$@"; exit', "sh", *command, env=env, **options)
    if re.search(failure, said):
        box.shm("64m")
        assert_doctor_blames_room(box, said)
    else:
        # The words depend on timing: a launcher may lose a rank's message, or report the ranks that it then
        # killed. Room was the cause if nothing but more room makes the job pass.
        box.shm("8g")
        box.ok(*command, env=env, **options)
        box.shm("64m")
    done = box.ok(*command, env={**(env or {}), **PRELOAD}, **options)
    assert warnings(done.stderr) == []
    box.assert_nothing_remains()
    return done.stdout
