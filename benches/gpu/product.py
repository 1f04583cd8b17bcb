"""Drives daphne through its command line."""

import json
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import Workload

# What a search may take beyond its budget before it counts as hung.
GRACE_S = 10


class Failure(Exception):
    """One step failed, and the others can go on."""


@dataclass(frozen=True)
class Daphne:
    binary: str
    target: str
    # For the databases: one a workload, so that searches never wait for each other.
    folder: Path
    # On the monotonic clock. Every command has ended by then.
    deadline: float

    def device(self) -> str:
        """Describes the target, or says why it is missing."""
        names = (self.target, f"{self.target}:0", self.target.partition(":")[0])
        for device in json.loads(self._call(["devices", "--json"]).stdout)["devices"]:
            if device["target"] in names:
                if not device["available"]:
                    raise Failure(device["description"])
                return str(device["description"])
        raise Failure(f"daphne devices does not list {self.target}")

    def tune(self, workload: Workload, budget_s: float, *options: str) -> dict[str, Any]:
        """The report of a search in which every candidate matched the interpreter."""
        if budget_s < 1:
            raise Failure("no time was left for it")
        command = ["tune", *self._common(workload), "--json", "--seed", "1"]
        command += ["--budget", f"{budget_s:.1f}s", *options]
        finished = self._call(command, budget_s + GRACE_S)
        report: dict[str, Any] = json.loads(finished.stdout)["kernels"][0]
        if report["rejected"]:
            raise Failure(finished.stderr.strip())
        if report["default_s"] is None or report["best_s"] is None:
            raise Failure(f"the default was not checked and timed in {budget_s:.0f} s")
        return report

    def time(self, workload: Workload, inputs: dict[str, Path], outputs: dict[str, Path]) -> float:
        """Seconds a call of the stored winner, measured apart from its search."""
        command = ["run", *self._common(workload), "--time", "-v"]
        for option, files in (("--in", inputs), ("--out", outputs)):
            command += [f"{option}={name}={path}" for name, path in files.items()]
        said = self._call(command).stderr
        seconds = re.search(r"^([0-9.]+) s a call$", said, re.MULTILINE)
        if not seconds or not re.search(r"^hit ", said, re.MULTILINE):
            raise Failure(f"the winner was not timed: {said.strip()}")
        return float(seconds[1])

    def trials(self, workload: Workload) -> list[dict[str, Any]]:
        """Each configuration that was tried, with its time: what the cost model is fitted to."""
        with closing(sqlite3.connect(self._database(workload))) as database:
            rows = database.execute("SELECT config, outcome, seconds FROM trials ORDER BY id").fetchall()
        return [{"config": json.loads(config), "outcome": outcome, "s": seconds} for config, outcome, seconds in rows]

    def numbers(self, script: Path, target: str, *arguments: str) -> dict[str, float]:
        """What a script prints, as a name and a number on each line."""
        command = ["run", str(script), *arguments, "--target", target, "--db", str(self.folder / "scripts.db")]
        lines = (line.rpartition(" ") for line in self._call(command).stdout.splitlines())
        return {name: float(number) for name, _, number in lines}

    def _database(self, workload: Workload) -> Path:
        return self.folder / f"{workload.name}.db"

    def _common(self, workload: Workload) -> list[str]:
        return [*workload.arguments(), "--target", self.target, "--db", str(self._database(workload))]

    def _call(self, arguments: list[str], limit_s: float = 60) -> subprocess.CompletedProcess[str]:
        limit_s = max(0, min(limit_s, self.deadline - time.monotonic()))
        try:
            finished = subprocess.run(
                [self.binary, *arguments],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=limit_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"{arguments[0]} was killed after {limit_s:.0f} s") from None
        except OSError as error:
            raise Failure(f"cannot run {self.binary}: {error.strerror}") from None
        if finished.returncode != 0:
            raise Failure(f"exit code {finished.returncode}: {finished.stderr.strip()}")
        return finished
