"""Times exported kernels on unaligned buffers and beside a busy process, and the same kernels inside `daphne run`."""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parent / "workloads" / "mdh"
ROUNDS = 5
Shape = tuple[int, ...]
# A file, its function, its sizes, its inputs and its output.
CASES: list[tuple[str, str, str, dict[str, Shape], tuple[str, Shape]]] = [
    ("matmul", "MatMul", "I=256 J=256 K=256", {"A": (256, 256), "B": (256, 256)}, ("C", (256, 256))),
    ("matmul", "MatMul", "I=1024 J=1024 K=1024", {"A": (1024, 1024), "B": (1024, 1024)}, ("C", (1024, 1024))),
    ("matvec", "MatVec", "I=1024 K=1024", {"M": (1024, 1024), "v": (1024,)}, ("w", (1024,))),
    ("jacobi2d", "Jacobi2D", "M=1024 N=1024", {"I": (1026, 1026)}, ("O", (1024, 1024))),
]


def ones(shape: Shape, offset: int) -> np.ndarray:
    """They start `offset` bytes after a cache line."""
    size = 4 * int(np.prod(shape))
    memory = np.zeros(size + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    cells = memory[start : start + size].view(np.float32).reshape(shape)
    cells[...] = 1
    return cells


def timer(function: Callable[..., int], shapes: list[Shape], offset: int) -> Callable[[], float]:
    buffers = [ones(shape, offset) for shape in shapes]

    def seconds() -> float:
        pointers = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 0.15:
            if function(*pointers):
                sys.exit("the kernel failed")
            calls += 1
        return elapsed / calls

    return seconds


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", type=Path)
    binary = parser.parse_args().daphne.resolve()
    print("Times as multiples of the export's on aligned buffers.")
    for file, name, sizes, inputs, (output, shape) in CASES:
        with tempfile.TemporaryDirectory() as folder:
            common = [str(KERNELS.resolve() / f"{file}.mdh"), "T=f32", *sizes.split(), "--db", "tuning.db"]
            subprocess.run([binary, "emit", *common, "--format", "so", "-o", "k.so"], cwd=folder, check=True)
            run = [str(binary), "run", *common, "--time", "--out", f"{output}=out.npy"]
            for operand, extents in inputs.items():
                np.save(f"{folder}/{operand}.npy", ones(extents, 0))
                run += ["--in", f"{operand}={operand}.npy"]
            function = getattr(ctypes.CDLL(f"{folder}/k.so"), name)
            aligned, unaligned = (timer(function, [*inputs.values(), shape], offset) for offset in (0, 4))
            rounds = []
            for _ in range(ROUNDS):
                said = subprocess.run(run, cwd=folder, check=True, capture_output=True, text=True).stderr
                base, shifted = aligned(), unaligned()
                with busy_core():
                    rounds.append((float(said.split()[0]) / base, shifted / base, aligned() / base))
        inside, shifted, crowded = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name} {sizes}: run {inside:.2f}, unaligned {shifted:.2f}, busy core {crowded:.2f}")


if __name__ == "__main__":
    main()
