"""Runs NCCL, PyTorch and MPI jobs in containers whose /dev/shm is too small.

Put this at the top of a script, or in a notebook's first cell:

    import shmspill
    shmspill.activate()
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence

from . import _notebook, _script, _settings
from ._library import is_active, library_path
from ._restart import RestartError

__all__ = ["RestartError", "activate", "is_active", "library_path"]


def activate(
    *,
    mode: str | bool | None = None,
    min_free: str | int | None = None,
    dir: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    names: str | Sequence[str] | None = None,
    hugepages: str | bool | None = None,
    report_free: str | bool | None = None,
    log: str | bool | None = None,
) -> None:
    """Restarts this script or Jupyter kernel with the library, unless it is active with these settings already.

    A script starts again from its first line, so call this before anything else. A kernel loses its
    variables. Each argument sets the variable of the same name: `min_free` is SHMSPILL_MIN_FREE.

    Raises ValueError or TypeError for a bad setting, and RestartError where a restart is not safe.
    If the library is active with other settings, that is only a RuntimeWarning.
    """
    changes = _settings.changes(
        mode=mode, min_free=min_free, dir=dir, names=names, hugepages=hugepages, report_free=report_free, log=log
    )
    was_active = is_active()
    if was_active and not changes:
        return
    try:
        (_notebook if _notebook.is_kernel() else _script).restart(changes)
    except RestartError as error:
        if not was_active:
            raise
        # The program has the library, and may well work as it is.
        ignored = ", ".join(f"{name}={value!r}" for name, value in changes.items())
        warnings.warn(
            f"shmspill is active already and keeps its settings. For {ignored} to apply, start Python with that in "
            f"its environment ({str(error).partition('. ')[0]})",
            RuntimeWarning,
            stacklevel=2,
        )
