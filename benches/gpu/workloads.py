"""What is checked and what is timed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import tomllib

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parent / "workloads"
# Parameters up to this are filters, strides and the like, which are never scaled.
SMALL = 16


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: str
    element: str
    sizes: dict[str, int]
    folder: Path = FOLDER / "mdh"

    def arguments(self) -> list[str]:
        pairs = [f"{name}={size}" for name, size in self.sizes.items()]
        return [str(self.folder / f"{self.kernel}.mdh"), f"T={self.element}", *pairs]

    def scaled(self, scale: float) -> Self:
        """With about `scale` times the points, as far as its extents allow."""
        large = {name: size for name, size in self.sizes.items() if size > SMALL}
        factor = scale ** (1 / max(len(large), 1))
        shrunk = {name: max(SMALL, round(n * factor)) for name, n in large.items()}
        return replace(self, sizes=self.sizes | shrunk)


def f32(name: str, kernel: str, **sizes: int) -> Workload:
    return Workload(name, kernel, "f32", sizes)


def bf16(name: str, kernel: str, **sizes: int) -> Workload:
    return Workload(name, kernel, "bf16", sizes)


# Ragged, so that the edges of the tensor cores' tiles are checked too.
ON_TENSOR_CORES = [
    bf16("gemm-bf16-ragged", "matmul", I=1000, J=520, K=776),
    Workload("gemm-f16-ragged", "matmul", "f16", {"I": 333, "J": 515, "K": 257}),
    Workload("gemm-si8-ragged", "product_si32", "si8", {"I": 520, "J": 333, "K": 784}, HERE),
    Workload("gemm-tf32-ragged", "product_tf32", "f32", {"I": 520, "J": 333, "K": 260}, HERE),
]

# For the kernels that workloads.toml leaves out.
UNLISTED = [
    f32("ccsdt-gfbc-dega", "ccsdt_gfbc_dega", A=24, B=16, C=16, D=24, E=16, F=16, G=24),
    f32("depthwise", "depthwise", N=4, P=56, Q=56, C=128, R=3, S=3),
]

# Each call outlasts its launch from Python, so that neither side waits for the host.
AGAINST_VENDOR = [
    f32("gemm-4096", "matmul", I=4096, J=4096, K=4096),
    f32("gemm-1024", "matmul", I=1024, J=1024, K=1024),
    f32("conv-7x7-3ch", "mcc", N=16, P=112, Q=112, K=64, R=7, S=7, C=3, SH=2, SW=2),
    f32("conv-3x3-64ch", "mcc", N=16, P=56, Q=56, K=64, R=3, S=3, C=64, SH=1, SW=1),
    bf16("gemm-bf16-4096", "matmul", I=4096, J=4096, K=4096),
    bf16("conv-bf16-3x3-64ch", "mcc", N=16, P=56, Q=56, K=64, R=3, S=3, C=64, SH=1, SW=1),
]

# Each moves at least 256 MiB, which is several times any L2 cache.
AGAINST_COPY = [
    f32("map-64m", "map", N=1 << 26),
    f32("matvec-8192", "matvec", I=8192, K=8192),
    f32("jacobi2d-8192", "jacobi2d", M=8190, N=8190),
]


def to_check() -> list[Workload]:
    """Every workload. One of each kernel comes first, should the time run out."""
    listed = tomllib.loads((FOLDER / "workloads.toml").read_text())["workload"]
    workloads = list(UNLISTED)
    for entry in listed:
        sizes = dict(entry["params"])
        kernel = Path(entry["kernel"]).stem
        workloads.append(Workload(entry["name"], kernel, sizes.pop("T"), sizes))
    kernels = {path.stem for path in FOLDER.glob("mdh/*.mdh")}
    if missing := kernels - {workload.kernel for workload in workloads}:
        raise SystemExit(f"error: no workload has sizes for {sorted(missing)}")
    firsts = list({workload.kernel: workload for workload in workloads}.values())
    return firsts + [workload for workload in workloads if workload not in firsts]
