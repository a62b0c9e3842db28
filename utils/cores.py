"""How much of the machine this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # A container's microseconds in each period, or "max", and that period.


def usable_cores() -> int:
    """The physical cores that this process may run on. taskset, Slurm and containers allow fewer than the host has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, CPU_QUOTA.read_text().split())
        allowed = min(allowed, math.ceil(quota / period))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
