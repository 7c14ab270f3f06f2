"""Reading what processes have written to a file."""

import io
import os
from typing import IO


def written_to(file: IO[bytes]) -> str:
    """Leaves the file offset alone, since processes that are still running share it and may write at any time."""
    data = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
    return io.TextIOWrapper(io.BytesIO(data), errors="replace").read()
