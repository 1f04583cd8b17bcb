"""Runs the algorithms of Apache SystemDS, unmodified, in daphne and in SystemDS.

It needs Java 17 and `pip install --no-deps systemds==3.4.0`, whose jar holds the scripts.

agree:     each case on the same seeded files, directly and after `daphne convert`
speed:     each case on large inputs that it makes itself, with an empty tuning database
semantics: whether SystemDS prints what `tests/dml/semantics.dml` expects
coverage:  which files of `scripts/builtin` compile
"""

import argparse
import importlib.util
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from cases import CASES, Case

PATIENCE_S = 300
# The first run after a pause may wait for the system to give it memory.
ROUNDS = 2


class Failed(Exception):
    pass


class Systems:
    def __init__(self, daphne: Path, work: Path) -> None:
        package = importlib.util.find_spec("systemds")
        if package is None or package.origin is None:
            sys.exit("error: install SystemDS with `pip install --no-deps systemds==3.4.0`")
        self.home, self.binary, self.work = Path(package.origin).parent, daphne.resolve(), work
        self.scripts = work / "scripts"
        if not self.scripts.exists():
            with zipfile.ZipFile(self.home / "SystemDS.jar") as jar:
                jar.extractall(work, [name for name in jar.namelist() if name.startswith("scripts/")])

    def execute(self, command: list[str | Path]) -> str:
        try:
            done = subprocess.run(
                command, cwd=self.scripts, capture_output=True, text=True, timeout=PATIENCE_S, check=False
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"it took more than {PATIENCE_S} s") from None
        output = done.stdout + done.stderr
        if done.returncode != 0 or "An Error Occurred" in output:
            raise Failed(output.strip()[-700:] or f"it ended with {done.returncode}")
        return output

    def daphne(self, command: str, script: Path, *more: str | Path) -> str:
        database = ["--db", str(self.work / "empty.db")] if command == "run" else []
        return self.execute([self.binary, command, script, "--dml-path", self.scripts, *database, *more])

    def systemds(self, script: Path, rounds: int = 1) -> list[str]:
        """Its outputs are kept for as long as the script stays the same."""
        kept, text = script.with_suffix(".json"), script.read_text()
        if not kept.exists() or json.loads(kept.read_text())[0] != text:
            java = ["java", "-Xmx16g", "--add-modules", "jdk.incubator.vector", "-cp"]
            java += [f"{self.home}/SystemDS.jar:{self.home}/lib/*", "org.apache.sysds.api.DMLScript"]
            outputs = [self.execute([*java, "-f", script, "-exec", "singlenode", "-stats"]) for _ in range(rounds)]
            kept.write_text(json.dumps([text, *outputs]))
        return list(json.loads(kept.read_text())[1:])

    def script(self, name: str, text: str) -> Path:
        path = self.work / f"{name}.dml"
        path.write_text(text + "\n")
        return path


def writes(names: str, prefix: Path) -> str:
    return "".join(
        f'\nresult_{name} = {name} * matrix(1, 1, 1)\nwrite(result_{name}, "{prefix}-{name}", format="csv")'
        for name in names.split()
    )


def cells(path: Path) -> np.ndarray:
    parts = sorted(path.glob("[!._]*")) if path.is_dir() else [path]
    return np.loadtxt([line for part in parts for line in part.read_text().splitlines()], delimiter=",", ndmin=2)


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    finite = np.isfinite(theirs)
    if ours.shape != theirs.shape or not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return float("inf")
    return float(np.abs(ours[finite] - theirs[finite]).max() / np.abs(theirs[finite]).max())


def agree(systems: Systems, name: str, case: Case) -> bool:
    work, stored = systems.work, ""
    for own in case.inputs.split():
        stored += f'\nwrite({own}, "{work}/{name}-{own}", format="{"text" if own == "G" else "csv"}")'
    systems.daphne("run", systems.script(f"{name}-make", f"n = {case.small}\n{case.make}{stored}"))
    call = f"# {case.small} {case.make!r}\n"
    call += "".join(f'{own} = read("{work}/{name}-{own}")\n' for own in case.inputs.split()) + case.call
    sides = ["systemds", "direct", "converted"]
    theirs, direct, source = [
        systems.script(f"{name}-{side}", call + writes(case.outputs, work / f"{name}-{side}")) for side in sides
    ]
    systems.systemds(theirs)
    systems.daphne("run", direct)
    systems.daphne("convert", source, "-o", source.with_suffix(".daph"))
    systems.daphne("run", source.with_suffix(".daph"))
    results = {side: [cells(work / f"{name}-{side}-{own}") for own in case.outputs.split()] for side in sides}
    errors = [float(np.max(list(map(difference, results[side], results["systemds"])))) for side in sides[1:]]
    holds = all(error <= case.tolerance for error in errors)
    print(f"{name:20} {errors[0]:9.1e} {errors[1]:9.1e} {case.tolerance:9.0e}  {'agrees' if holds else 'DIFFERS'}")
    return holds


def least(label: str, output: str) -> float:
    return min(float(number.replace(",", "")) for number in re.findall(rf"^{label}\s+(\S+)", output, re.MULTILINE))


def speed(systems: Systems, name: str, case: Case) -> tuple[float, float]:
    """How many times as fast daphne is: in all, and from the end of making the inputs."""
    used = " + ".join(f"sum({own} * matrix(1, 1, 1))" for own in case.outputs.split())
    made = " + ".join(f"sum({own})" for own in case.inputs.split())
    text = f'n = {case.large}\n{case.make}\nprint("made " + ({made}))\nwhile (FALSE) {{}}\nstart = time()\nwhile (FALSE) {{}}\n'
    text += f'{case.call}\nprint("gave " + ({used}))\nwhile (FALSE) {{}}\nprint("call " + (time() - start) / 1e9)'
    script = systems.script(f"{name}-speed", text)
    theirs, ours, whole = "".join(systems.systemds(script, ROUNDS)), "", float("inf")
    for _ in range(ROUNDS):
        start = time.perf_counter()
        ours += systems.daphne("run", script)
        whole = min(whole, time.perf_counter() - start)
    their_whole, their_call, call = least("Total execution time:", theirs), least("call", theirs), least("call", ours)
    ratios = their_whole / whole, their_call / call
    print(
        f"{name:20} {their_whole:8.2f} {whole:8.2f} {ratios[0]:6.1f}   {their_call:8.2f} {call:8.2f} {ratios[1]:6.1f}"
    )
    return ratios


def coverage(systems: Systems) -> bool:
    files, failures = sorted((systems.scripts / "builtin").glob("*.dml")), 0
    for file in files:
        done = subprocess.run(
            [systems.binary, "run", file, "--dml-path", systems.scripts], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            failures += 1
            print(
                f"{file.stem}: {'; '.join(sorted(set(re.findall(r'^error: ([^:]*?)(?::|$)', done.stderr, re.MULTILINE))))}"
            )
    print(f"{len(files) - failures} of {len(files)} compile")
    return failures <= len(files) / 10


def semantics(systems: Systems) -> bool:
    text = (Path(__file__).parents[2] / "tests/dml/semantics.dml").read_text()
    expected, [printed] = re.findall(r"  # => (.*)", text), systems.systemds(systems.script("semantics", text))
    lines = [line for line in printed.splitlines() if " WARN " not in line]
    differing = [(own, line) for own, line in zip(expected, lines, strict=False) if own != line]
    print(
        *(f"expected {own}, but SystemDS prints {line}" for own, line in differing), f"{len(expected)} lines", sep="\n"
    )
    return not differing and len(lines) >= len(expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["agree", "speed", "semantics", "coverage"])
    parser.add_argument("daphne", metavar="BIN", type=Path, help="a release build")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"[default: all of {', '.join(CASES)}]")
    parser.add_argument("--work", type=Path, help="a folder that keeps the scripts and the results of SystemDS")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.work or Path(temporary)).resolve()
        work.mkdir(exist_ok=True)
        systems, holds, ratios = Systems(options.daphne, work), True, []
        if options.what in ("coverage", "semantics"):
            return int(not (coverage if options.what == "coverage" else semantics)(systems))
        columns = (
            "   direct converted   allowed" if options.what == "agree" else "SystemDS   daphne  ratio   the call alone"
        )
        print(f"{'':20} {columns}")
        for name in options.cases or CASES:
            try:
                if options.what == "agree":
                    holds &= agree(systems, name, CASES[name])
                else:
                    ratios.append(speed(systems, name, CASES[name]))
            except Failed as why:
                holds = False
                print(f"{name:20} FAILED: {why}")
            sys.stdout.flush()
        if ratios:
            whole, call = map(statistics.geometric_mean, zip(*ratios, strict=True))
            print(f"{'geometric mean':38} {whole:6.1f} {call:26.1f}")
        return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
