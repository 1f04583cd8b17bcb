"""Prints ten workloads whose shapes are drawn from a seed, for `run --workloads FILE`. Save the file beside this one."""

import argparse
import json
import math
import random
from collections.abc import Iterator

Workload = tuple[str, str, dict[str, int | str]]


def draw(rng: random.Random) -> Iterator[Workload]:
    """Kernels of both classes, with extents spread evenly over the orders of magnitude that the fixed list has."""

    def size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def number() -> str:
        return rng.choice(["f32", "f32", "f64"])

    side, window, stride = size(7, 112), rng.choice([1, 3, 3, 5]), rng.choice([1, 2])
    yield "vendor", "matmul", {"T": number(), "I": size(8, 1024), "J": size(64, 2048), "K": size(32, 2048)}
    yield "vendor", "matmul_t", {"T": "f32", "I": size(8, 512), "J": size(64, 1024), "K": size(32, 1024)}
    yield "vendor", "bmatmul", {"T": "f32", "NB": size(8, 128), "I": size(8, 128), "J": size(8, 128), "K": size(8, 128)}
    yield (
        "vendor",
        "mcc",
        {
            "T": "f32",
            "N": size(1, 4),
            "P": side,
            "Q": side,
            "K": size(16, 256),
            "R": window,
            "S": window,
            "C": size(3, 128),
            "SH": stride,
            "SW": stride,
        },
    )
    yield (
        "vendor",
        "conv2d",
        {"T": "f32", "P": size(256, 4096), "Q": size(256, 4096), "R": 3, "S": rng.choice([3, 5, 7])},
    )
    side, window = size(14, 112), rng.choice([3, 5])
    yield (
        "general",
        "depthwise",
        {"T": "f32", "N": size(1, 4), "P": side, "Q": side, "C": size(32, 512), "R": window, "S": window},
    )
    yield "general", "ccsdt_gfbc_dega", {"T": "f32", **{name: size(10, 24) for name in "ABCDEFG"}}
    yield "general", "jacobi2d", {"T": number(), "M": size(256, 4096), "N": size(256, 4096)}
    yield "general", "sqdist", {"T": number(), "I": size(256, 4096), "J": size(64, 2048), "K": size(8, 128)}
    yield "general", rng.choice(["scan", "reduce2", "map", "reduce"]), {"T": number(), "N": size(1 << 17, 1 << 23)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    for group, kernel, params in draw(random.Random(parser.parse_args().seed)):
        values = ", ".join(f"{name} = {json.dumps(value)}" for name, value in params.items())
        print(
            f'[[workload]]\nname = "{kernel}"\nkernel = "mdh/{kernel}.mdh"\nclass = "{group}"\nparams = {{ {values} }}\n'
        )


if __name__ == "__main__":
    main()
