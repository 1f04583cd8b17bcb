"""Counts the false alarms of `daphne bench` on the 36 workloads, and the planted slowdowns that it catches."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomllib

WORKLOADS = Path(__file__).resolve().parent / "workloads" / "workloads.toml"
REGRESSION = 4
# Stands in for daphne's worker. It makes the times of one benchmark shorter, and leaves their noise as it is.
STAND_IN = """#!{python}
import json, subprocess, sys
worker = subprocess.Popen([{daphne!r}, *sys.argv[1:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
factor = 1.0
for line in sys.stdin:
    request = json.loads(line)
    if "Prepare" in request and request["Prepare"]["snapshot"]["benchmark"]["name"] == {victim!r}:
        factor = {factor}
    print(line, end="", file=worker.stdin, flush=True)
    reply = json.loads(worker.stdout.readline())
    print(json.dumps({{"Seconds": reply["Seconds"] / factor}} if "Seconds" in reply else reply), flush=True)
"""


def write_suite(path: Path) -> list[str]:
    workloads = tomllib.loads(WORKLOADS.read_text())["workload"]
    with path.open("w") as out:
        for workload in workloads:
            params = ", ".join(f"{name} = {json.dumps(value)}" for name, value in workload["params"].items())
            file = json.dumps(str(WORKLOADS.parent / workload["kernel"]))
            print(f'[[benchmark]]\nname = "{workload["name"]}"\nfile = {file}\nparams = {{ {params} }}\n', file=out)
    return [workload["name"] for workload in workloads]


def compare(daphne: Path, folder: Path, other: Path, *options: str) -> tuple[list[str], dict[str, Any]]:
    """The benchmarks that were blamed, and the whole report."""
    command: list[str | Path] = [
        daphne,
        "bench",
        folder / "suite.toml",
        "--against",
        other,
        "--db",
        folder / "tuning.db",
        *options,
    ]
    done = subprocess.run([*command, "--threshold", "8%", "--json"], capture_output=True, text=True, check=False)
    if done.returncode not in (0, REGRESSION):
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    blamed = [one["name"] for one in report["benchmarks"] if one["verdict"] == "regression"]
    assert bool(blamed) == (done.returncode == REGRESSION) and all(name in done.stderr for name in blamed)
    return blamed, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", type=Path)
    parser.add_argument("--alike", type=int, default=20, help="comparisons of the binary with itself")
    parser.add_argument("--planted", type=int, default=20, help="comparisons with one kernel slower, each another")
    parser.add_argument("--slowdown", type=float, default=1.2)
    arguments = parser.parse_args()
    daphne, alarms, caught = arguments.daphne.resolve(), 0, 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        names = write_suite(folder / "suite.toml")
        for number in range(arguments.planted):
            victim, other = names[number * len(names) // arguments.planted], folder / "other"
            other.write_text(
                STAND_IN.format(python=sys.executable, daphne=str(daphne), victim=victim, factor=arguments.slowdown)
            )
            other.chmod(0o755)
            # Benchmarks are judged apart, so the others would add only time.
            blamed, report = compare(daphne, folder, other, "--only", victim)
            caught += blamed == [victim]
            print(
                f"planted in {victim}: {report['benchmarks'][0]['verdict']} after {report['benchmarks'][0]['rounds']} rounds",
                flush=True,
            )
        for _ in range(arguments.alike):
            blamed, report = compare(daphne, folder, daphne)
            alarms += bool(blamed)
            unsure = sum(one["verdict"] == "unsure" for one in report["benchmarks"])
            print(f"alike: {report['elapsed_s']:.0f} s, {unsure} unsure, blamed {blamed}", flush=True)
    print(f"{alarms} false alarms in {arguments.alike}; {caught} of {arguments.planted} slowdowns caught")
    sys.exit(alarms > arguments.alike / 20 or caught < 0.9 * arguments.planted)


if __name__ == "__main__":
    main()
