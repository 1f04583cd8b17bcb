"""How long `daphne run` takes with 10 records in its database, and with 100,000 of the same family of kernels."""

import argparse
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

KERNEL = Path(__file__).resolve().parent.parent / "examples" / "hilbert.mdh"
# Each copy is another kernel at other extents, with a search, a winner, code and a trial.
COPIES = """
CREATE TEMP TABLE copies AS WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {records})
    SELECT i, lower(hex(randomblob(16))) AS key FROM n;
INSERT INTO kernels SELECT copies.key, definition FROM copies, kernels;
INSERT INTO problems SELECT i, key, sizes, device, threads, name, description, family, kin,
    (1 + i % 317) || ',' || (1 + i / 317) FROM copies, problems;
INSERT INTO searches SELECT i, i, technique, seed, generator, started_at FROM copies, searches;
INSERT INTO winners SELECT i, i, config, pins, best_s, default_s, stored_at FROM copies, winners;
INSERT INTO trials SELECT i, i, elapsed_s, config, pins, outcome, seconds, reason FROM copies, trials;
INSERT INTO code SELECT NULL, key, device, threads, config, compiler, checksum, object FROM copies, code;
"""
CASES = {"a record": ["I=64", "J=64"], "a neighbour": ["I=65", "J=63"], "nothing near": ["I=3", "J=5000"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daphne", type=Path)
    daphne, worst = parser.parse_args().daphne, 0.0
    with tempfile.TemporaryDirectory() as name:
        first, *databases = (Path(name) / f"{records}.db" for records in (1, 10, 100_000))
        tuning = [daphne, "tune", KERNEL, "T=f32", *CASES["a record"], "--trials", "1", "--db", first]
        subprocess.run(tuning, check=True, stdout=subprocess.DEVNULL)
        for path in databases:
            with closing(sqlite3.connect(shutil.copy(first, path))) as connection:
                connection.executescript(COPIES.format(records=path.stem))
        for case, sizes in CASES.items():
            times: list[list[float]] = [[], []]
            for _ in range(41):
                for path, own in zip(databases, times, strict=True):
                    start = time.perf_counter()
                    subprocess.run(
                        [daphne, KERNEL, "T=f32", *sizes, "--db", path], check=True, stdout=subprocess.DEVNULL
                    )
                    own.append(1e3 * (time.perf_counter() - start))
            few, many = map(statistics.median, times)
            print(f"with {case}: {few:.1f} ms for 10 records, {many:.1f} ms for 100,000")
            worst = max(worst, many - few)
    sys.exit(worst > 10)


if __name__ == "__main__":
    main()
