"""How much memory this process may have."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path


def _cgroup_limits() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        # An enclosing group's limit holds too.
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):
                yield int(Path(f"/sys/fs/cgroup/{controllers}/{folder}/{file}").read_text())


def memory_limit() -> int:
    """In bytes: the least of the machine's memory, the cgroup's limit and what is left of the address space."""
    page = os.sysconf("SC_PAGE_SIZE")
    limits, address_space = [page * os.sysconf("SC_PHYS_PAGES")], resource.getrlimit(resource.RLIMIT_AS)[0]
    with contextlib.suppress(OSError):
        limits += _cgroup_limits()
    if address_space != resource.RLIM_INFINITY:
        with contextlib.suppress(OSError):
            address_space -= page * int(Path("/proc/self/statm").read_text().split()[0])
        limits.append(address_space)
    return min(limits)
