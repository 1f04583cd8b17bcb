"""The same jobs in PyTorch, which hands them to cuBLAS and cuDNN."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from workloads import Workload

# As in daphne's own timing.
SAMPLE_S = 0.002
SAMPLES = 16
COPY_CELLS = 1 << 27
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Job:
    """Names and layouts are those of the kernel file."""

    inputs: dict[str, torch.Tensor]
    output: str
    call: Callable[[], torch.Tensor]

    def save_inputs(self, folder: Path) -> dict[str, Path]:
        paths = {name: folder / f"{name}.npy" for name in self.inputs}
        for name, path in paths.items():
            cells = self.inputs[name].cpu()
            # NumPy has no bfloat16, and stores that of ml_dtypes as two plain bytes.
            is_narrow = cells.dtype == torch.bfloat16
            numpy.save(path, cells.view(torch.int16).numpy().view("V2") if is_narrow else cells.numpy())
        return paths

    def bytes_moved(self) -> int:
        return sum(tensor.nbytes for tensor in [*self.inputs.values(), self.call()])

    def difference(self, output: Path) -> float:
        """Between daphne's result and PyTorch's, relative to the greatest cell."""
        theirs = self.call()
        ours = torch.from_numpy(numpy.load(output).view(numpy.uint8)).view(theirs.dtype).to(theirs.device)
        if ours.shape != theirs.shape:
            return math.inf
        return float((ours.float() - theirs.float()).abs().max() / theirs.abs().max())


class Vendor:
    def __init__(self, device: str) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(1)
        self.device = torch.device(device)
        self.description = f"PyTorch {torch.__version__} on "
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError("this PyTorch sees no CUDA device")
            torch.cuda.set_device(self.device.index or 0)
            name, cudnn = torch.cuda.get_device_name(), torch.backends.cudnn.version()
            self.description += f"{name}, CUDA {torch.version.cuda}, cuDNN {cudnn}"
        else:
            self.description += "the CPU, so neither cuBLAS nor cuDNN"

    def job(self, workload: Workload) -> Job:
        n, dtype = workload.sizes, DTYPES[workload.element]
        match workload.kernel:
            case "matmul":
                a, b = self._random(n["I"], n["K"]).to(dtype), self._random(n["K"], n["J"]).to(dtype)
                c = a.new_empty(n["I"], n["J"])
                return Job({"A": a, "B": b}, "C", lambda: torch.mm(a, b, out=c))
            case "mcc":
                return self._convolution(n, dtype)
            case "map":
                x = self._random(n["N"])
                return Job({"I": x}, "O", lambda: torch.sigmoid(x))
            case "matvec":
                m, v = self._random(n["I"], n["K"]), self._random(n["K"])
                return Job({"M": m, "v": v}, "w", lambda: torch.mv(m, v))
            case "jacobi2d":
                grid = self._random(n["M"] + 2, n["N"] + 2)
                return Job({"I": grid}, "O", lambda: five_point_mean(grid))
        raise ValueError(f"there is no PyTorch form of {workload.kernel}")

    def copy_bandwidth(self, scale: float) -> float:
        """Bytes read and written in a second."""
        source = self._random(math.ceil(COPY_CELLS * scale))
        copy = torch.empty_like(source)
        return 2 * int(source.nbytes) / self.time(lambda: copy.copy_(source))

    def time(self, call: Callable[[], object]) -> float:
        """Seconds a call: the mean of the faster half of the samples."""
        times = math.ceil(1.2 * SAMPLE_S / self._sample(call, 3))
        samples = sorted(self._sample(call, times) for _ in range(SAMPLES))
        return statistics.mean(samples[: SAMPLES // 2])

    def _sample(self, call: Callable[[], object], times: int) -> float:
        # The device is busy with this while Python launches the first that counts.
        call()
        if self.device.type != "cuda":
            began = time.perf_counter()
            for _ in range(times):
                call()
            return (time.perf_counter() - began) / times
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(times):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / times

    def _convolution(self, n: dict[str, int], dtype: torch.dtype) -> Job:
        height = n["SH"] * (n["P"] - 1) + n["R"]
        width = n["SW"] * (n["Q"] - 1) + n["S"]
        images = self._random(n["N"], height, width, n["C"]).to(dtype)
        filters = self._random(n["K"], n["R"], n["S"], n["C"]).to(dtype)
        # Only views: PyTorch names the axes in this order, and sees channels last.
        x, w = images.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)

        def call() -> torch.Tensor:
            result = torch.conv2d(x, w, stride=(n["SH"], n["SW"]))
            return result.permute(0, 2, 3, 1).contiguous()

        return Job({"I": images, "F": filters}, "O", call)

    def _random(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, device=self.device).uniform_(-1, 1)


def five_point_mean(grid: torch.Tensor) -> torch.Tensor:
    across = grid[1:-1, :-2] + grid[1:-1, 1:-1] + grid[1:-1, 2:]
    return (grid[:-2, 1:-1] + across + grid[2:, 1:-1]) * 0.2
