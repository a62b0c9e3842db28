"""Pad windows into batches, and split a batch into micro-batches of like length that need little padding.

A column of the windows whose name starts with `token_` has an entry for each token. It is padded with zeros and
trimmed along with the model's inputs. Any other column reaches the loss too. torch is imported only to make tensors.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Batch = dict[str, Any]
"""Arrays or tensors with a row for each window."""
Item = TypeVar("Item")

MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
LABELS = ("start_position", "end_position")
NOT_FOR_THE_LOSS = {"offsets", "length", "targets", "answer_type", "token_type_ids"}  # Or only where they apply.
INFERENCE_BATCH_SIZE = 64

CPU_MICRO_BATCH_TOKENS = 2048
# What one more micro-batch costs a CPU, in tokens: it reads every weight again, and adds to every gradient.
MICRO_BATCH_OVERHEAD = 64


@dataclass(frozen=True)
class Collator:
    """Pads on the right, to the batch's longest window, or to the least of `widths` that holds it."""

    pad_id: int
    with_token_types: bool
    widths: Sequence[int] = ()
    every_occurrence: bool = False

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> Batch:
        """The windows as a batch of tensors. Its `lengths`, and a column of texts, are arrays that stay on the host."""
        import torch

        batch = self.arrays(rows)
        for name in rows[0].keys() - batch.keys() - NOT_FOR_THE_LOSS:
            cells = [row[name] for row in rows]
            batch[name] = _padded(cells, max(map(len, cells)), 0) if isinstance(cells[0], list) else np.array(cells)
        arrays = {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in batch.items()}
        tensors = {
            name: torch.from_numpy(array) if array.dtype.kind in "biuf" else array for name, array in arrays.items()
        }
        return tensors | {"lengths": np.array([row["length"] for row in rows])}

    def arrays(self, rows: Sequence[Mapping[str, Any]]) -> Batch:
        """The windows as a batch of NumPy arrays."""
        longest = max(row["length"] for row in rows)
        width = min((width for width in self.widths if width >= longest), default=longest)
        labels = [*LABELS, "answer_type"] if rows[0]["answer_type"] >= 0 else LABELS
        batch = {name: np.array([row[name] for row in rows]) for name in labels}
        batch["input_ids"] = _padded([row["input_ids"] for row in rows], width, self.pad_id)
        batch["attention_mask"] = _padded([[1] * row["length"] for row in rows], width, 0)
        for name in rows[0]:
            if name.startswith("token_") and (self.with_token_types or name != "token_type_ids"):
                batch[name] = _padded([row[name] for row in rows], width, 0)
        if self.every_occurrence:  # (windows, answers, 2)
            targets = [np.reshape(row["targets"], (-1, 2)) for row in rows]
            batch["targets"] = _padded(targets, max(map(len, targets)), -1)
        return batch


def _padded(rows: Sequence[Any], width: int, filler: int) -> np.ndarray:
    first = np.asarray(rows[0])
    padded = np.full((len(rows), width, *first.shape[1:]), filler, np.float32 if first.dtype.kind == "f" else np.int64)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    return padded


def plan_micro_batches(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Group indices so that padded tokens plus overhead are fewest, with at most `max_tokens` in a micro-batch.

    A window longer than that is a micro-batch of its own.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    # best[i] is (cost, end of the first micro-batch) for order[i:], whose first window sets that one's width.
    best = [(0, 0)] * (len(order) + 1)
    for start in reversed(range(len(order))):
        width = lengths[order[start]]
        ends = range(start + 1, min(start + max(max_tokens // width, 1), len(order)) + 1)
        best[start] = min((MICRO_BATCH_OVERHEAD + width * (end - start) + best[end][0], end) for end in ends)
    micro_batches, start = [], 0
    while start < len(order):
        micro_batches.append(order[start : best[start][1]])
        start = best[start][1]
    return micro_batches


def lengths_of(batch: Batch) -> list[int]:
    """Each window's number of tokens. Only for a batch from another collator is the device asked."""
    return (batch["lengths"] if "lengths" in batch else batch["attention_mask"].sum(1)).tolist()


def on_device_of(tensor: Any, array: Any) -> Any:
    """An array as a tensor on the device of another. The host does not wait for the copy."""
    import torch

    return torch.as_tensor(array).to(tensor.device, non_blocking=tensor.is_cuda)


def take_windows(batch: Batch, rows: int | list[int], length: int) -> Batch:
    """One window of a batch, or several, with only their first `length` tokens."""
    index = rows if isinstance(rows, int) else on_device_of(batch["input_ids"], rows)
    by_token = {name for name in batch if name in MODEL_INPUTS or name.startswith("token_")}
    return {
        name: column[index, :length] if name in by_token else column[rows if isinstance(column, np.ndarray) else index]
        for name, column in (batch | {"lengths": np.array(lengths_of(batch))}).items()
    }


def split_batch(batch: Batch, max_tokens: int) -> list[Batch]:
    """The batch as trimmed micro-batches, or whole if `max_tokens` is 0."""
    if not max_tokens:
        return [batch]
    lengths = lengths_of(batch)
    return [take_windows(batch, rows, lengths[rows[0]]) for rows in plan_micro_batches(lengths, max_tokens)]


def groups(items: Iterable[Item], count: int, size_of: Callable[[Item], int], size: int) -> Iterator[list[Item]]:
    """The items in order. A group ends once it has `count` of them, or their sizes reach `size`."""
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size_of(item)
        if total >= size or len(group) == count:
            yield group
            group, total = [], 0
    if group:
        yield group
