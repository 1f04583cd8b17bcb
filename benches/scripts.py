"""Times what a short script waits for: starting, scalar loops and compiling."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

RUNS = 5
STARTS = 20

# Each as a script and in Python. Python's runs in a function, where its variables are quickest.
LOOPS = {
    "5 million steps of a float sum": (
        "s = 0.0; for (i in 1:5000000) { s = s + 1.0 / (i * 0.5 + 1.0); } print(as.si64(s * 1000000.0));",
        """
    s = 0.0
    for i in range(1, 5000001):
        s = s + 1.0 / (i * 0.5 + 1.0)
    print(int(s * 1000000.0))
""",
    ),
    "Collatz steps of 1 to 50,000": (
        """steps = 0;
        for (i in 1:50000) {
            n = i;
            while (n != 1) {
                if (n % 2 == 0) n = n / 2; else n = 3 * n + 1;
                steps = steps + 1;
            }
        }
        print(steps);""",
        """
    steps = 0
    for i in range(1, 50001):
        n = i
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps = steps + 1
    print(steps)
""",
    ),
}

# Relative to upstream's tree. Its two drivers of `scripts/algorithms/decisionTree_.daph`.
TREES = {
    "classification": "test/api/cli/algorithms/decisionTreeRealData2.daphne",
    "regression": "test/api/cli/algorithms/decisionTreeRealData3.daphne",
}
TREE_ARGUMENTS = ['data="test/data/wine/winequality-red-white.csv"', "dt=1", "maxV=1.0"]
# How `-v` ends the line of a kernel that was compiled in this run.
COMPILED = "; compiled)"

Command = Sequence[str | Path]


def timed(command: Command, folder: Path | None = None) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if process.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return seconds, process


def median(command: Command, runs: int) -> tuple[float, str]:
    """The seconds of the whole process, and what it prints."""
    results = sorted((seconds, process.stdout) for seconds, process in (timed(command) for _ in range(runs)))
    return results[runs // 2]


def start_up(daphne: Path, folder: Path) -> None:
    script = folder / "one.daph"
    script.write_text("print(1);")
    seconds, _ = median([daphne, "--db", folder / "empty.db", script], STARTS)
    print(f"{'print(1);':32} {seconds * 1000:.1f} ms")


def scalar_loops(daphne: Path, folder: Path) -> None:
    script = folder / "loop.daph"
    for name, (source, body) in LOOPS.items():
        script.write_text(source)
        ours, answer = median([daphne, "--db", folder / "empty.db", script], RUNS)
        theirs, expected = median([sys.executable, "-c", f"def main():{body}main()"], RUNS)
        if answer != expected:
            sys.exit(f"{name}: daphne prints {answer!r}, and Python {expected!r}")
        print(f"{name:32} daphne {ours:.3f} s   CPython {theirs:.3f} s   {theirs / ours:.1f}x")


def compiling_share(daphne: Path, upstream: Path, folder: Path) -> None:
    """A second run does the same work, but finds the first one's code in the database. The best times are compared."""
    for name, script in TREES.items():
        first, second, kernels = [], [], 0
        for run in range(RUNS):
            command: Command = [daphne, "-v", "--db", folder / f"{name}{run}.db", script, *TREE_ARGUMENTS]
            seconds, process = timed(command, upstream)
            first.append(seconds)
            kernels = process.stderr.count(COMPILED)
            seconds, process = timed(command, upstream)
            second.append(seconds)
            if COMPILED in process.stderr:
                sys.exit(f"{script} compiles again on its second run:\n{process.stderr}")
        share = 1 - min(second) / min(first)
        print(
            f"{'decision tree, ' + name:32} {min(first):.2f} s, and {min(second):.2f} s with its code stored:"
            f" {share:.0%} compiling {kernels} kernels"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", metavar="BIN", type=Path, help="a release build")
    parser.add_argument("--upstream", metavar="DIR", type=Path, help="a work tree of upstream DAPHNE")
    options = parser.parse_args()
    daphne = options.daphne.resolve()
    if not daphne.is_file():
        parser.error(f"there is no file {options.daphne}")
    if options.upstream and not all((options.upstream / script).is_file() for script in TREES.values()):
        parser.error(f"{options.upstream} is no work tree of upstream DAPHNE")
    with tempfile.TemporaryDirectory() as folder:
        start_up(daphne, Path(folder))
        scalar_loops(daphne, Path(folder))
        if options.upstream:
            compiling_share(daphne, options.upstream, Path(folder))
        else:
            print("The decision tree needs --upstream.")


if __name__ == "__main__":
    main()
