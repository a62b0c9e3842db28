"""The largest input that is read, and the cores that may be used. Past a limit, a file is refused at once."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

QUESTION_CHARACTERS = 10_000
CONTEXT_CHARACTERS = 20_000_000
DOCUMENT_BYTES = 4 * CONTEXT_CHARACTERS  # Of a file of text, Markdown or HTML, or an Office file's markup.
BINARY_DOCUMENT_BYTES = 500_000_000  # Of a PDF, of mail, or of an Office file before and after it is unpacked.
SHEET_CELLS = 1_000_000  # That hold something, in a spreadsheet that is searched.
MAIL_WORDS = 15_000_000  # Of a mailbox, counted by its spaces. Attachments have none.
LINE_BYTES = 256 * 2**20  # Of JSON Lines, after decompression.
WHOLE_FILE_BYTES = 2 * 2**30  # Of one JSON value or a table, likewise.
NESTING = 100  # Of JSON values, and of the lists and tables of a page.
CANDIDATES = 100_000
DETECTED_BYTES = 32 * 2**20  # A larger file must be Unicode, unless its encoding is named.

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # A container's microseconds in each period, or "max", and that period.


def usable_cores() -> int:
    """The physical cores that this process may run on. taskset, Slurm and containers allow fewer than the host has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, CPU_QUOTA.read_text().split())
        allowed = min(allowed, math.ceil(quota / period))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
