"""Tunes the C loop nests in this folder, and compares their libraries with what clang and Polly make of the same files."""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
Argument = float | tuple[int, ...]
# The sizes of each function, and then its other arguments: a number, or the shape of an array.
NESTS: dict[str, tuple[dict[str, int], list[Argument]]] = {
    "gemm": ({"m": 1000, "n": 1100, "depth": 1200}, [1.5, 1.2, (1000, 1100), (1000, 1200), (1200, 1100)]),
    "atax": ({"m": 1900, "n": 2100}, [(1900, 2100), (2100,), (2100,)]),
    "syrk": ({"n": 1200, "depth": 1000}, [(1200, 1200), (1200, 1000)]),
    "doitgen": ({"m": 150, "n": 140, "p": 160}, [(150, 140, 160), (160, 160)]),
    "jacobi": ({"steps": 20, "n": 1300}, [(1300, 1300), (1300, 1300)]),
}
POLLY = ["-O3", "-march=native", "-mllvm", "-polly"]
# The faster of these counts.
PEERS = {"polly": POLLY, "parallel": [*POLLY, "-mllvm", "-polly-parallel", "-l:libgomp.so.1"]}
CALLS = 7


def measure(function: Callable[..., None], sizes: dict[str, int], others: list[Argument]) -> tuple[float, np.ndarray]:
    """The shortest time of a call, and all arrays after one."""
    seconds = []
    for _ in range(CALLS):
        random = np.random.default_rng(0)
        values = [random.random(other) if isinstance(other, tuple) else other for other in others]
        arguments = [ctypes.c_double(it) if isinstance(it, float) else ctypes.c_void_p(it.ctypes.data) for it in values]
        start = time.perf_counter()
        function(*sizes.values(), *arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), np.concatenate([np.ravel(value) for value in values])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", help="the program")
    parser.add_argument("names", nargs="*", default=list(NESTS), help="the nests to run")
    parser.add_argument("--budget", default="60s", help="for tuning each nest; 0 leaves them untuned")
    parser.add_argument("--clang", default="clang-22")
    options = parser.parse_args()
    ratios = []
    print(f"{'nest':<10}{'daphne':>10}{'polly':>10}{'parallel':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            (sizes, others), source = NESTS[name], str(FOLDER / f"{name}.c")
            kernel = [source, *(f"{size}={value}" for size, value in sizes.items()), "--db", f"{folder}/tuning.db"]
            libraries = {maker: f"{folder}/{maker}_{name}.so" for maker in ["daphne", *PEERS]}
            if options.budget != "0":
                tune = [options.daphne, "tune", *kernel, "--budget", options.budget]
                subprocess.run(tune, check=True, stdout=subprocess.DEVNULL)
            subprocess.run([options.daphne, "emit", *kernel, "--format", "so", "-o", libraries["daphne"]], check=True)
            for peer, flags in PEERS.items():
                subprocess.run([options.clang, "-shared", "-fPIC", source, *flags, "-o", libraries[peer]], check=True)
            times, results = zip(*(measure(ctypes.CDLL(path)[name], sizes, others) for path in libraries.values()))
            np.testing.assert_allclose(results[0], results[1], rtol=1e-12)
            ratios.append(min(times[1:]) / times[0])
            print(f"{name:<10}{''.join(f'{1e3 * it:>7.1f} ms' for it in times)}{ratios[-1]:>8.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
