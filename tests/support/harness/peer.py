"""The near end of programs/peer.py."""

import pickle
import subprocess
from collections.abc import Callable
from typing import IO, Any

from .output import written_to


class Peer:
    """`peer.name(...)` runs that function of programs/peer.py, or else of `os`, in the other process."""

    def __init__(self, process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        self.process, self._log = process, log

    def ask(self, name: str, *arguments: object, **options: object) -> None:
        assert self.process.stdin
        pickle.dump((name, arguments, options), self.process.stdin)
        self.process.stdin.flush()

    def answer(self) -> Any:
        assert self.process.stdout
        try:
            is_done, value = pickle.load(self.process.stdout)
        except EOFError:
            raise ChildProcessError(f"the peer ended with {self.process.wait()}: {self.stderr()}") from None
        if is_done:
            return value
        raise value

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: object, **options: object) -> Any:
            self.ask(name, *arguments, **options)
            return self.answer()

        return call

    def errno_of(self, name: str, *arguments: object) -> int | None:
        try:
            getattr(self, name)(*arguments)
        except ChildProcessError:
            raise
        except OSError as error:
            return error.errno
        return 0

    def stderr(self) -> str:
        return written_to(self._log)

    def exit(self) -> None:
        assert self.process.stdin
        self.ask("_exit", 0)
        assert self.process.wait(20) == 0, self.stderr()
