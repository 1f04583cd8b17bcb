"""All queries of the Star Schema Benchmark on its full schema. Each must give DuckDB's answer, and none may be empty."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import pandas as pd
import tables
from queries import OTHERS, STANDARD

QUERIES = STANDARD | OTHERS


def load(folder: Path, scale: float, seed: int) -> duckdb.DuckDBPyConnection:
    """Writes the tables and the script, and reads the same files into DuckDB."""
    database, script = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))}), []
    for name, table in tables.generate(scale, seed).items():
        path, is_integer = folder / f"{name}.csv", {label: ty.kind == "i" for label, ty in table.dtypes.items()}
        database.from_df(table).write_csv(str(path), header=False)
        schema = [{"label": label, "valueType": "si64" if whole else "str"} for label, whole in is_integer.items()]
        Path(f"{path}.meta").write_text(json.dumps({"numRows": len(table), "numCols": len(schema), "schema": schema}))
        columns = {label: "BIGINT" if whole else "VARCHAR" for label, whole in is_integer.items()}
        database.read_csv(str(path), header=False, auto_detect=False, columns=columns).create(name)
        script.append(f'registerView("{name}", readFrame("{path.name}"));')
    for number, query in enumerate(QUERIES.values()):
        script.append(f'start = now(); answer = sql("{query}"); print(now() - start); write(answer, "{number}.csv");')
    (folder / "ssb.daph").write_text("\n".join(script))
    return database


def daphne(binary: Path, folder: Path, *arguments: str) -> str:
    command = [str(binary.resolve()), *arguments, "ssb.daph", "--db", "tuning.db"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0 or "rejected" in done.stderr:
        sys.exit(done.stderr)
    return done.stdout


def check(database: duckdb.DuckDBPyConnection, query: str, answer: Path) -> tuple[float, int]:
    """DuckDB's seconds, and the number of rows."""
    start = time.perf_counter()
    rows = database.execute(query).fetchall()
    seconds = time.perf_counter() - start
    if not rows or None in rows[0]:
        sys.exit(f"no row qualifies; raise --scale, or try another --seed\n{query}")
    expected, actual = pd.DataFrame(rows), pd.read_csv(answer, header=None)
    for column in expected:
        is_exact = expected[column].dtype.kind != "f"
        pd.testing.assert_series_equal(actual[column], expected[column], check_exact=is_exact, obj=query)
    return seconds, len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--budget", default="120s", help="for tuning all queries; 0 tunes none")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the tables, the script and the database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        database = load(folder, options.scale, options.seed)
        if options.budget != "0":
            daphne(options.binary, folder, "tune", "--budget", options.budget)
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append([int(line) / 1e9 for line in daphne(options.binary, folder, "run").split()])
            theirs.append([check(database, query, folder / f"{at}.csv") for at, query in enumerate(QUERIES.values())])
    ratios = {}
    print(f"{'query':12} {'rows':>5} {'daphne, ms':>11} {'DuckDB, ms':>11} {'speed-up':>9}")
    for at, name in enumerate(QUERIES):
        own, peer = statistics.median(run[at] for run in ours), statistics.median(run[at][0] for run in theirs)
        ratios[name] = peer / own
        print(f"{name:12} {theirs[0][at][1]:5} {own * 1e3:11.1f} {peer * 1e3:11.1f} {ratios[name]:9.2f}")
    print(
        f"All answers agree. Geometric mean of the 13: {statistics.geometric_mean(map(ratios.__getitem__, STANDARD)):.2f}"
    )


if __name__ == "__main__":
    main()
