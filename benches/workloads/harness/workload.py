"""The workload list."""

from dataclasses import dataclass
from pathlib import Path

import tomllib

from . import kernel


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    path: Path
    kernel: kernel.Kernel
    ranges: dict[str, tuple[int, int]]
    scaled: bool


def load(file: Path) -> list[Workload]:
    workloads = []
    for entry in tomllib.loads(file.read_text())["workload"]:
        path = (file.parent / entry["kernel"]).resolve()
        workloads.append(
            Workload(
                entry["name"],
                entry["class"],
                path,
                kernel.load(path, entry["params"]),
                entry.get("ranges", {}),
                "scaled" in entry,
            )
        )
    return workloads
