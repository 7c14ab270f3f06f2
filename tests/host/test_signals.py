"""A signal that a program's own call raises reaches the program's handler."""

import pytest
from harness import supplies
from harness.moves import TOO_LARGE


@pytest.mark.parametrize("where", ["native", "memfd", "tmpfs"])
@pytest.mark.parametrize("signal", ["SIGSYS", "SIGSEGV", "SIGXFSZ"])
def test_it_is_not_blocked_across_the_call(box, signal, where):
    program = supplies.build("own_signals.c")
    assert box.ok(program, signal, 4096).stdout == ""
    env = {**box.backing("tmpfs" if where == "tmpfs" else "memfd"), "SHMSPILL_LOG": "info"}
    done = box.ok(program, signal, 4096 if where == "native" else TOO_LARGE, env=env)
    assert done.stdout == "", done.stdout
    assert where == "native" or "spilled to" in done.stderr
