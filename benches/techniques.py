"""Compares search techniques: the best time so far, as a part of the default's, against the time spent tuning."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import tomllib

WORKLOADS = Path(__file__).parent / "workloads" / "workloads.toml"
# Parts of the budget at which the best so far is read.
MARKS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


@dataclass
class Run:
    # At each mark, then as the finals timed it.
    ratios: list[float]
    trials: int
    rejected: int


def ask(daphne: str, *arguments: str) -> Any:
    finished = subprocess.run([daphne, *arguments, "--json"], capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"daphne {' '.join(arguments)} failed:\n{finished.stderr}")
    return json.loads(finished.stdout)


def tune(daphne: str, workload: dict[str, Any], technique: str, seed: int, budget: float) -> Run:
    """Each run has a database of its own, so none starts from another's results."""
    with tempfile.TemporaryDirectory() as folder:
        database = f"--db={folder}/tuning.db"
        kernel = [str(WORKLOADS.parent / workload["kernel"]), *(f"{k}={v}" for k, v in workload["params"].items())]
        steering = [f"--technique={technique}", f"--seed={seed}", f"--budget={budget}s"]
        report = ask(daphne, "tune", *kernel, *steering, database)["kernels"][0]
        history = ask(daphne, "db", "show", "1", database)["records"][0]["history"]
    if report["best_s"] is None:
        sys.exit(f"{workload['name']}: {budget} s are too few to time the default")
    default = history[0]["seconds"]
    timed = [trial for trial in history if trial["seconds"] is not None]
    so_far = [
        min((trial["seconds"] / default for trial in timed if trial["elapsed_s"] <= mark * budget), default=1.0)
        for mark in MARKS
    ]
    return Run([*so_far, report["best_s"] / report["default_s"]], report["trials"], report["rejected"])


def show(workload: str, technique: str, runs: list[Run]) -> None:
    ratios = "".join(f"{geometric_mean(column):8.3f}" for column in zip(*(run.ratios for run in runs), strict=True))
    trials, rejected = mean(run.trials for run in runs), sum(run.rejected for run in runs)
    print(f"{workload:26}{technique:24}{ratios}{trials:8.0f}{rejected:10}", flush=True)


def main() -> None:
    workloads = {workload["name"]: workload for workload in tomllib.loads(WORKLOADS.read_text())["workload"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", metavar="BIN")
    parser.add_argument("--workloads", nargs="+", required=True, choices=workloads, metavar="NAME")
    parser.add_argument("--techniques", nargs="+", default=["learned", "evolution", "bandit"], metavar="NAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N")
    parser.add_argument("--budget", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args()

    marks = "".join(f"{mark * options.budget:7.1f}s" for mark in MARKS)
    print(f"{'workload':26}{'technique':24}{marks}{'finals':>8}{'trials':>8}{'rejected':>10}")
    overall: dict[str, list[Run]] = {technique: [] for technique in options.techniques}
    for name in options.workloads:
        # Techniques take turns, so that drift of the machine favours none.
        for seed in options.seeds:
            for technique, runs in overall.items():
                runs.append(tune(options.daphne, workloads[name], technique, seed, options.budget))
        for technique, runs in overall.items():
            show(name, technique, runs[-len(options.seeds) :])
    for technique, runs in overall.items():
        show("geometric mean", technique, runs)


if __name__ == "__main__":
    main()
