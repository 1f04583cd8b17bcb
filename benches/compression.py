"""Times the scripts `linreg_cg` and `logreg` on `dense(X)`, on `compress(X)`, and on `X` as it is read."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

CASES = Path(__file__).parent / "pipelines" / "cases"
ARGUMENTS = {"linreg_cg": ["ridge=0.001"], "logreg": ["decay=0.001", "rate=0.001"]}
FORMS = {"dense": "dense", "compress": "compress", "automatic": ""}


def matrices(rows: int, columns: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (rows, columns), dtype=np.uint8)
    return {
        "whole numbers": (codes % 10).astype(np.float64),
        "256 values": random.standard_normal((columns, 256))[np.arange(columns), codes],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", type=Path, help="the program")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--budget", default="0", help="for tuning each script; 0 leaves them untuned")
    parser.add_argument("--runs", type=int, default=3, help="the shortest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def daphne(*words: str) -> str:
            command = [str(options.daphne.absolute()), *words, "--db", "tuning.db"]
            return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

        np.save(f"{folder}/y.npy", np.random.default_rng(1).integers(0, 2, options.rows).astype(np.float64))
        for data, matrix in matrices(options.rows, options.columns).items():
            np.save(f"{folder}/X.npy", matrix)
            for case, own in ARGUMENTS.items():
                figures, weights = {}, {}
                for form, call in FORMS.items():
                    text = (CASES / f"{case}.daphne").read_text().replace("readMatrix($X)", f"{call}(readMatrix($X))")
                    Path(folder, "script.daph").write_text(text + 'print("bytes " + storedBytes(X));')
                    script = [
                        "script.daph",
                        'X="X.npy"',
                        'y="y.npy"',
                        'out="w.npy"',
                        f"iterations={options.iterations}",
                    ]
                    if options.budget != "0":
                        daphne("tune", *script, *own, "--budget", options.budget)
                    runs = (re.findall(r"\d+", daphne("run", *script, *own)) for _ in range(options.runs))
                    figures[form] = min((int(nanoseconds), int(stored)) for nanoseconds, stored in runs)
                    weights[form] = np.load(f"{folder}/w.npy")
                for form, (nanoseconds, stored) in figures.items():
                    error = np.abs(weights[form] - weights["dense"]).max() / np.abs(weights["dense"]).max()
                    print(
                        f"{data:<15}{case:<11}{form:<10}{nanoseconds / 1e6:>7.0f} ms{figures['dense'][0] / nanoseconds:>6.2f}x"
                        f"{stored / matrix.nbytes:>6.0%} of the memory, off by {error:.0e}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
