"""How much of the machine this process may use."""

import os

import psutil


def usable_cores() -> int:
    """The physical cores that this process may run on. taskset, Slurm and containers allow fewer than the host has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
