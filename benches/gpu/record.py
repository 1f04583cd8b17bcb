"""The results so far, on the screen and in a file that outlives an early end."""

import json
import threading
from pathlib import Path
from typing import Any


class Record:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._fields: dict[str, Any] = {"complete": False, "results": []}

    def note(self, line: str, **fields: object) -> None:
        with self._lock:
            self._fields |= fields
            self._show(line)

    def add(self, step: str, name: str, verdict: str, line: str, **fields: object) -> None:
        result = {"step": step, "name": name, "verdict": verdict, "detail": line}
        with self._lock:
            self._fields["results"].append(result | fields)
            self._show(f"{step:<6} {name:<24} {verdict:<8} {line}")

    def verdicts(self) -> list[str]:
        return [result["verdict"] for result in self._fields["results"]]

    def ratios(self, step: str, element: str) -> list[float]:
        own = (result for result in self._fields["results"] if (result["step"], result.get("type")) == (step, element))
        return [result["ratio"] for result in own if "ratio" in result]

    def _show(self, line: str) -> None:
        print(line, flush=True)
        if self._path:
            self._path.write_text(json.dumps(self._fields, indent=2) + "\n")
