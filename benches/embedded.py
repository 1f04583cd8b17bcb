"""The cycles and the clock of a sum and of a filtered count, and what pushdown saves on Star Schema query 1.1."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "benches/ssb"))
CELLS = 1 << 16
WIDTHS = [128, 256, 512, 1024, 2048]
# The cycles from the last beat to the result.
MOST_LATENCY = 16
LEAST_MEGAHERTZ = 100
MOST_PASSED_PERCENT = 5


def daphne(binary: Path, folder: Path, *arguments: str) -> tuple[str, str]:
    command = [str(binary.resolve()), *arguments, "--db", "tuning.db"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout, done.stderr


def number(pattern: str, text: str) -> float:
    return float(re.findall(pattern, text)[-1])


def circuits(binary: Path, folder: Path) -> bool:
    values = np.random.default_rng(1).integers(-(2**31), 2**31, CELLS, dtype=np.int32)
    low, high = np.int32(-(10**8)), np.int32(10**9)
    for name, array in [("X", values), ("Low", low), ("High", high)]:
        np.save(folder / f"{name}.npy", np.asarray(array))
    cases = [
        ("sum", ["X"], values.sum(dtype=np.int64)),
        ("count", ["X", "Low", "High"], ((values >= low) & (values < high)).sum()),
    ]
    holds = True
    for name, inputs, expected in cases:
        call = [str(ROOT / f"examples/streams/{name}.mdh"), "--target=fpga-sim"]
        call += [f"--in={own}={own}.npy" for own in inputs]
        for lanes in (bits // 32 for bits in WIDTHS):
            config = {"stages": [], "circuit": {"lanes": lanes, "tree_depth": 8, "logic_depth": 4}}
            answer, said = daphne(binary, folder, "run", *call, "--replay", json.dumps(config))
            holds &= int(answer.split()[-1]) == expected
            holds &= number(r"(\d+) cycles", said) <= CELLS // lanes + MOST_LATENCY
            print(f"{name:5} {32 * lanes:4} bits: {said.strip()}", flush=True)
        # The default has 512 bits.
        daphne(binary, folder, "tune", *call, "--trials=1")
        _, said = daphne(binary, folder, "run", *call)
        holds &= "16 lanes" in said and number(r"(\d+) MHz", said) >= LEAST_MEGAHERTZ
        print(f"{name:5} placed:    {said.strip()}", flush=True)
    return holds


def pushdown(binary: Path, folder: Path, scale: float) -> bool:
    from queries import STANDARD
    from tables import generate

    tables, database, script = generate(scale, 1), duckdb.connect(), ""
    for name in ["lineorder", "date"]:
        database.from_df(tables[name]).create(name)
        database.table(name).write_parquet(str(folder / f"{name}.parquet"))
        script += f'registerView("{name}", readFrame("{name}.parquet"));\n'
    (folder / "query.daph").write_text(f'{script}print(sql("{STANDARD["1.1"]}"));')
    answer, said = daphne(binary, folder, "run", "query.daph", "--target=ebpf", "--timing")
    is_right = [(int(answer.split()[-1]),)] == database.execute(STANDARD["1.1"]).fetchall()
    print(said.splitlines()[-1], "with DuckDB's answer" if is_right else "with a wrong answer")
    return is_right and number(r"([\d.]+)%", said) < MOST_PASSED_PERCENT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="of the Star Schema's tables")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [pushdown(options.binary, Path(folder), options.scale), circuits(options.binary, Path(folder))]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
