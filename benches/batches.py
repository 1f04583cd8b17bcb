"""Compares an exported product whose batch size is open with the winners for fixed sizes, all called from C."""

import argparse
import subprocess
import tempfile
from pathlib import Path

PRODUCT = Path(__file__).parents[1] / "examples/matmul.mdh"
BATCHES = (1, 7, 64, 500)
# The two libraries take turns, and each keeps its best stretch of calls.
DRIVER = """
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char **given) {
    int64_t batch = atoi(given[3]), width = atoi(given[4]), most = batch > width ? batch : width;
    float *cells[3];
    for (int buffer = 0; buffer < 3; buffer++) {
        cells[buffer] = aligned_alloc(64, 64 * most * width);
        for (int64_t cell = 0; cell < most * width; cell++) cells[buffer][cell] = cell % 7 - 3;
    }
    int (*call[2])(void *, float *, float *, int64_t);
    void *first[2];
    float *second[2];
    double best[2] = {1, 1};
    for (int own = 0; own < 2; own++) {
        void *library = dlopen(given[1 + own], RTLD_NOW), *(*prepare)(float *) = dlsym(library, "MatMul_prepare");
        call[own] = dlsym(library, "MatMul");
        first[own] = prepare ? prepare(cells[1]) : cells[0];
        second[own] = prepare ? cells[0] : cells[1];
    }
    for (int turn = 0; turn < 80; turn++) {
        int own = turn % 2, calls = 0;
        double start = now();
        for (; now() - start < 0.02; calls++)
            if (call[own](first[own], second[own], cells[2], batch)) return 1;
        double each = (now() - start) / calls;
        if (each < best[own]) best[own] = each;
    }
    printf("batch %3ld: open %.1f us, fixed %.1f us, ratio %.2f\\n", batch, 1e6 * best[0], 1e6 * best[1], best[0] / best[1]);
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", metavar="BIN")
    parser.add_argument("--width", type=int, default=1024, help="both extents of the weights")
    parser.add_argument("--budget", type=int, default=15, help="seconds of tuning for each size or variant")
    parser.add_argument("--bind", action="store_true", help="take the weights for constants")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def export(batch: str, variants: int) -> str:
            kernel = [
                str(PRODUCT),
                "T=f32",
                f"I={batch}",
                f"J={args.width}",
                f"K={args.width}",
                "--db",
                f"{folder}/t.db",
            ]
            kernel += ["--bind", "B"] * args.bind
            budget, library = f"{variants * args.budget}s", f"{folder}/{batch}.so"
            subprocess.run([args.daphne, "tune", *kernel, "--budget", budget], check=True, capture_output=True)
            subprocess.run([args.daphne, "emit", *kernel, "--format", "so", "-o", library], check=True)
            return library

        subprocess.run(["cc", "-O2", "-xc", "-", "-ldl", "-o", f"{folder}/race"], input=DRIVER, text=True, check=True)
        any_batch = export("1..512", 4)
        for batch in map(str, BATCHES):
            subprocess.run([f"{folder}/race", any_batch, export(batch, 1), batch, str(args.width)], check=True)


if __name__ == "__main__":
    main()
