"""The ladder of strategies for a matrix product against the tuner's winner, and a separated blur against the direct one."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
LADDER = ["baseline", "blocking", "vectorisation", "loopPermutation", "arrayPacking", "writeCaching", "parallelism"]
ROUNDS = 5


class Daphne:
    """Runs in a folder with a database of its own."""

    def __init__(self, binary: Path, folder: Path, budget: str) -> None:
        self.binary, self.folder, self.budget = binary.resolve(), folder, budget

    def call(self, *arguments: str | Path) -> str:
        command = [self.binary, *arguments, "--db", "tuning.db"]
        done = subprocess.run(list(map(str, command)), cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0 or "rejected" in done.stderr:
            sys.exit(done.stderr)
        return done.stderr

    def strategy(self, name: str, text: str) -> list[str]:
        (self.folder / name).write_text(text)
        return ["--strategy", name]

    def tune(self, kernel: list[str], options: list[str]) -> None:
        self.call("tune", *kernel, *options, "--budget", self.budget)

    def time(self, kernel: list[str], output: str, expected: np.ndarray, options: list[str]) -> tuple[float, str]:
        """Milliseconds a call, and all that was said. The result must be right."""
        said = self.call("run", *kernel, *options, "--out", f"{output}=result.npy", "--time")
        np.testing.assert_allclose(np.load(self.folder / "result.npy"), expected, rtol=1e-4)
        return 1e3 * float(re.findall(r"([\d.]+) s a call", said)[0]), said

    def race(self, kernel: list[str], output: str, expected: np.ndarray, sides: list[list[str]]) -> list[float]:
        rounds = [[self.time(kernel, output, expected, side)[0] for side in sides] for _ in range(ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]


def ladder(daphne: Daphne, size: int) -> bool:
    a, b = np.random.default_rng(1).random((2, size, size), np.float32)
    np.save(daphne.folder / "a.npy", a)
    np.save(daphne.folder / "b.npy", b)
    kernel, expected = [str(EXAMPLES / "matmul.mdh"), "--in", "A=a.npy", "--in", "B=b.npy"], a.astype(float) @ b
    slowest_rewrite = 0.0
    for step in LADDER:
        options = daphne.strategy(step, f'import "gemm"\n{step}')
        time, said = daphne.time(kernel, "C", expected, [*options, "--trace"])
        rewriting = float(re.findall(r"steps? in ([\d.]+) ms", said)[0])
        slowest_rewrite = max(slowest_rewrite, rewriting)
        print(f"{step:16} {time:8.2f} ms, rewritten in {rewriting:.2f} ms", flush=True)
    daphne.tune(kernel, options)
    daphne.tune(kernel, [])
    own, winner = daphne.race(kernel, "C", expected, [options, []])
    print(f"with tuned holes {own:8.2f} ms, the tuner's winner {winner:.2f} ms: {own / winner:.2f} of its time")
    return own <= 1.15 * winner and slowest_rewrite < 50


def separation(daphne: Daphne, size: int) -> bool:
    image = np.random.default_rng(2).random((size + 6, size + 6), np.float32)
    np.save(daphne.folder / "image.npy", image)
    weights = np.array([1, 6, 15, 20, 15, 6, 1]) / 64
    expected = np.zeros((size, size))
    for y, x in np.ndindex(7, 7):
        expected += weights[y] * weights[x] * image[y : y + size, x : x + size]
    kernel = [str(EXAMPLES / "binomial.mdh"), "--in", "Image=image.npy"]
    sides = [daphne.strategy("passes", "separate ; auto"), []]
    for side in sides:
        daphne.tune(kernel, side)
    separated, direct = daphne.race(kernel, "Blurred", expected, sides)
    print(f"7 x 7 blur: separated {separated:.2f} ms, direct {direct:.2f} ms: {direct / separated:.2f} times as fast")
    return separated < direct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", type=Path)
    parser.add_argument("--budget", default="30s", help="for each of the four searches")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        daphne = Daphne(arguments.daphne, Path(folder), arguments.budget)
        sys.exit(not all([ladder(daphne, 1024), separation(daphne, 4096)]))


if __name__ == "__main__":
    main()
