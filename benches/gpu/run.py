#!/usr/bin/env python3
"""Checks every benchmark kernel on a GPU, tunes a few, and judges their speed."""

import argparse
import math
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import workloads
from product import Daphne, Failure
from record import Record
from workloads import Workload

if TYPE_CHECKING:
    from vendor import Vendor

# For the geometric mean of each type.
VENDOR_TARGETS = {"f32": 1.0, "bf16": 0.7}
COPY_TARGET = 0.85
# Of the greatest cell. Rounding stays far below it, and another layout far above.
TOLERANCES = {"f32": 1e-3, "bf16": 2e-2}
FORMS = Path(__file__).with_name("forms.daph")
# The most of the time that checking gets. Tuning gets what it leaves.
CHECK_SHARE = 0.2
# The most for one check. A search ends sooner, with its last trial.
CHECK_S = 40
# Of a workload's time, the part for its search. The rest is for timing both sides.
SEARCH_SHARE = 0.9
SEARCH_S = 60
# Commands end this long before the limit, so that none outlives the script.
WIND_DOWN_S = 3
FAILED, NOT_COMPARED = 1, 3


@dataclass(frozen=True)
class Bench:
    daphne: Daphne
    record: Record
    scale: float

    def remaining_s(self) -> float:
        return self.daphne.deadline - time.monotonic()

    def check_forms(self) -> None:
        rows = f"rows={max(2000, round(200_000 * self.scale))}"
        try:
            expected, got = (self.daphne.numbers(FORMS, target, rows) for target in ("cpu", self.daphne.target))
        except Failure as failure:
            self.record.add("check", FORMS.name, "FAILED", str(failure))
            return
        for name, number in expected.items():
            agrees = math.isclose(got.get(name, math.nan), number, rel_tol=1e-8)
            self.record.add("check", name, "ok" if agrees else "FAILED", f"{got.get(name)}, and {number} on the CPU")

    def check(self, trials: int, jobs: int) -> None:
        """Several at once: these times are not used."""
        queue = [workload.scaled(self.scale) for workload in workloads.ON_TENSOR_CORES + workloads.to_check()]
        end = time.monotonic() + CHECK_SHARE * self.remaining_s()

        def check_one(workload: Workload) -> None:
            budget_s = min(CHECK_S, end - time.monotonic())
            # Random candidates differ more than those of a search for speed, which starts with the tensor cores.
            is_tensor = any(workload.name == own.name for own in workloads.ON_TENSOR_CORES)
            technique = [] if is_tensor else ["--technique", "random"]
            try:
                report = self.daphne.tune(workload, budget_s, "--trials", str(trials), *technique)
                timed = (trial["config"] for trial in self.daphne.trials(workload) if trial["s"])
                if is_tensor and self.daphne.target.startswith("cuda") and "tensor_cores" not in str(list(timed)):
                    raise Failure("no candidate ran on the tensor cores")
            except Failure as failure:
                self.record.add("check", workload.name, "FAILED", str(failure))
                return
            right = report["trials"] - report["timeouts"]
            line = f"{right} right, {report['timeouts']} given up as too slow or large"
            self.record.add("check", workload.name, "ok", line, tune=report)

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(check_one, queue))

    def race(self, vendor: "Vendor | None") -> None:
        """One at a time, with the device to itself."""
        queue = [("copy", workload) for workload in workloads.AGAINST_COPY]
        queue += [("vendor", workload) for workload in workloads.AGAINST_VENDOR]
        # A kernel that only streams has less to search for.
        weights = [1 if step == "copy" else 4 for step, _ in queue]
        for number, (step, full_size) in enumerate(queue):
            workload = full_size.scaled(self.scale)
            share = SEARCH_SHARE * weights[number] / sum(weights[number:])
            fields: dict[str, Any] = {"sizes": workload.sizes, "type": workload.element}
            try:
                report = self.daphne.tune(workload, min(SEARCH_S, share * self.remaining_s()))
                fields |= {"tune": report, "trials": self.daphne.trials(workload)}
                verdict, line = "skipped", f"{micro(report['best_s'])} in its search"
                if vendor:
                    verdict, line = self.compare(step, workload, vendor, fields)
                line += f"; {report['trials']} trials"
                line += f", {report['default_s'] / report['best_s']:.2f}x the default"
            # PyTorch reports a device's errors as RuntimeError.
            except (Failure, RuntimeError) as failure:
                verdict, line = "FAILED", str(failure)
            self.record.add(step, workload.name, verdict, line, **fields)
        for element, target in VENDOR_TARGETS.items():
            if ratios := self.record.ratios("vendor", element):
                mean = statistics.geometric_mean(ratios)
                verdict = "ok" if mean >= target else "MISSED"
                self.record.add("mean", element, verdict, f"{mean:.3f} (target {target})", ratio=mean)

    def compare(self, step: str, workload: Workload, vendor: "Vendor", fields: dict[str, Any]) -> tuple[str, str]:
        """The verdict and its reason. The figures go into `fields`."""
        job = vendor.job(workload)
        with tempfile.TemporaryDirectory(dir=self.daphne.folder) as folder:
            output = Path(folder) / "output.npy"
            inputs = job.save_inputs(Path(folder))
            ours = self.daphne.time(workload, inputs, {job.output: output})
            difference = job.difference(output)
        if not difference <= TOLERANCES[workload.element]:
            raise Failure(f"the result is {difference:.2g} away from PyTorch's")
        if step == "vendor":
            theirs = vendor.time(job.call)
            rival = f"PyTorch's {micro(theirs)}"
        else:
            bandwidth = fields["copy_bytes_per_s"] = vendor.copy_bandwidth(self.scale)
            theirs = job.bytes_moved() / bandwidth
            rival = f"{micro(theirs)} at the copy's {bandwidth / 1e9:.0f} GB/s"
        ratio = theirs / ours
        fields |= {"daphne_s": ours, "rival_s": theirs, "difference": difference, "ratio": ratio}
        is_missed = step == "copy" and ratio < COPY_TARGET
        return "MISSED" if is_missed else "ok", f"{ratio:.3f}: {micro(ours)} against {rival}"


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def open_vendor(device: str, record: Record) -> "Vendor | None":
    try:
        from vendor import Vendor

        vendor = Vendor(device)
    except (ImportError, OSError, RuntimeError) as error:
        record.note(f"No speed is judged, as that takes PyTorch and NumPy: {error}")
        return None
    record.note(f"Against {vendor.description}", vendor=vendor.description)
    return vendor


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    jobs = min(8, max(1, len(os.sched_getaffinity(0)) // 2))
    add("--daphne", required=True, metavar="BIN", help="the program to test")
    add("--target", default="cuda", help="cuda[:N] (the default) or opencl[:N]")
    add("--torch-device", help="default: a CUDA target itself, else cpu")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--seconds", type=float, default=570, help="for everything (default: 570)")
    add("--scale", type=float, default=1, help="the part of each workload's points")
    add("--trials", type=int, default=4, help="candidates in a check (default: 4)")
    add("--jobs", type=int, default=jobs, help=f"checks at once (default: {jobs})")
    arguments = parser.parse_args()
    for name in ("seconds", "scale", "trials", "jobs"):
        if not 0 < getattr(arguments, name) < 1e6:
            parser.error(f"--{name} must be positive, and below a million")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"the folder of {arguments.json} does not exist")
    if not arguments.torch_device:
        is_cuda = arguments.target.startswith("cuda")
        arguments.torch_device = arguments.target if is_cuda else "cpu"
    return arguments


def hold_limit(seconds: float, record: Record, folder: str) -> None:
    """A call into PyTorch cannot be interrupted, so the process is ended under it."""

    def end() -> None:
        record.note(f"FAILED: not finished after {seconds:.0f} s")
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(FAILED)

    timer = threading.Timer(seconds, end)
    timer.daemon = True
    timer.start()


def main() -> int:
    arguments, start = parse_arguments(), time.monotonic()
    record, scale, target = Record(arguments.json), arguments.scale, arguments.target
    with tempfile.TemporaryDirectory() as folder:
        hold_limit(arguments.seconds, record, folder)
        deadline = start + arguments.seconds - WIND_DOWN_S
        daphne = Daphne(arguments.daphne, target, Path(folder), deadline)
        try:
            device = daphne.device()
        except Failure as failure:
            sys.exit(f"error: {failure}")
        record.note(f"{target}: {device}", target=target, device=device, scale=scale)
        bench = Bench(daphne, record, scale)
        bench.check_forms()
        bench.check(arguments.trials, arguments.jobs)
        bench.race(open_vendor(arguments.torch_device, record))

    counts, elapsed_s = Counter(record.verdicts()), time.monotonic() - start
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    record.note(f"{summary} in {elapsed_s:.0f} s", complete=True, elapsed_s=elapsed_s)
    if counts["FAILED"] or counts["MISSED"]:
        return FAILED
    return NOT_COMPARED if counts["skipped"] else 0


if __name__ == "__main__":
    sys.exit(main())
