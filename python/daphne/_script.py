"""DaphneDSL scripts on Python's data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _native, _values
from ._tables import Table
from ._tuning import Budget, Report, search


def _split(inputs: dict[str, Any]) -> tuple[list[tuple[str, str]], dict[str, _values.Cells | Table]]:
    scalars = {name: value for name, value in inputs.items() if isinstance(value, str | int | float | np.generic)}
    given = {name: _values.from_anything(value) for name, value in inputs.items() if name not in scalars}
    return [(name, _values.literal(value)) for name, value in scalars.items()], given


class Script:
    """A DaphneDSL script, from its text.

    It reads a number or a string that it is called with as `$name`, an array as `receiveMatrix("name")`, and a table as
    `receiveFrame("name")`. The call gives a dictionary of what the script hands to `send("name", value)`.
    """

    def __init__(self, text: str, file: str = "<script>") -> None:
        self.text, self.file = text, file

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Script:
        """The script in a file, whose imports are found beside it."""
        return cls(Path(path).read_text(encoding="utf-8"), os.fspath(path))

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        arguments, given = _split(inputs)
        sent = _native.run_script(self.file, self.text, arguments, given)
        return {name: _values.to_python(sent[name], _values.has_sparse(given)) for name in sorted(sent)}

    def tune(
        self,
        given: Mapping[str, Any] | None = None,
        /,
        *,
        budget: Budget = None,
        trials: int | None = None,
        seed: int | None = None,
        progress: bool | None = None,
        **inputs: Any,
    ) -> list[Report]:
        """Runs it once without printing or writing, and tunes its large kernels on their real inputs, as `Kernel.tune` does.

        That run ends at half the budget, with a warning. Inputs may also come in `given`, as one named `seed` must.
        """
        arguments, data = _split({**(given or {}), **inputs})
        return search(
            lambda request: _native.tune_script(self.file, self.text, arguments, data, request),
            budget,
            trials,
            seed,
            progress,
        )
