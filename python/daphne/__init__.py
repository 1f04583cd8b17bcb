"""An auto-tuning array compiler.

`Kernel` and `load` make functions of `.mdh` kernels, `einsum` contracts arrays, `DaphneContext` builds lazy programs
on matrices and frames, and `Script` runs DaphneDSL. Each can be tuned, into the database of the `daphne` command.
`daphne.library` has algorithms for machine learning and graphs.
"""

from __future__ import annotations

import os
import sys

from . import _native
from ._native import DeviceArray, Error

# Importing `typing` would slow every start of the command.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._einsum import einsum
    from ._kernel import Kernel, load
    from ._script import Script
    from ._tuning import Report
    from .context.daphne_context import DaphneContext

__all__ = ["DaphneContext", "DeviceArray", "Error", "Kernel", "Report", "Script", "configure", "einsum", "load"]
__version__ = _native.VERSION

# These need NumPy, which the command and its workers do not.
_MODULES = {
    "DaphneContext": "context.daphne_context",
    "Kernel": "_kernel",
    "Report": "_tuning",
    "Script": "_script",
    "einsum": "_einsum",
    "load": "_kernel",
}

_native.set_launcher([sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "__main__.py")])
_native.set_packages(os.path.dirname(os.path.dirname(sys.executable)), os.path.dirname(os.path.dirname(__file__)))
os.register_at_fork(before=_native.finish_compiling, after_in_child=_native.forget_threads)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'daphne' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(f"daphne.{_MODULES[name]}", fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def configure(
    *, target: str = "cpu", threads: int | None = None, database: str | os.PathLike[str] | None = None
) -> None:
    """Chooses where all later work runs. What is left out goes back to its default.

    `target` is "cpu", "opencl[:N]" or "cuda[:N]". The default database is `$DAPHNE_DB`, or else in the user's cache.
    """
    _native.configure(target, threads, database)
