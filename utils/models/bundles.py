"""Load the output of `export`, and run it with ONNX Runtime. Nothing here imports torch or transformers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ..command_line import build
from ..data.examples import digest
from ..errors import InputError, first_line, import_extra
from ..files import file_hash
from ..limits import usable_cores
from ..numerics import Floats
from ..storage.run_files import BUNDLE
from ..storage.saved_run import read_stored_json
from ..storage.upgrades import upgrade_bundle
from .batching import Batch, Collator
from .inference import LogitsFunction, RunningModel
from .model_flags import WindowArguments
from .windows import PlainTokenizer, WindowList

FORMAT_VERSION = 2


def open_bundle(
    folder: Path, device: Any = None, precision: str = "auto"
) -> tuple[dict[str, Any], list[RunningModel], RunningModel | None]:
    """The settings, as ensemble.json has them, the members, and any ranker for documents."""
    bundle = upgrade_bundle(read_stored_json(folder / BUNDLE, FORMAT_VERSION))
    if str(device) not in ("None", "cpu", "-1"):
        raise InputError(f"A bundle runs on the CPU. For the device {device}, give the model that it was made from.")
    if precision not in ("auto", bundle["precision"]):
        raise InputError(f"{folder} was exported in {bundle['precision']}, and cannot run in {precision}.")
    models = [BundledModel(folder, listed) for listed in bundle["models"]]
    for model, listed in zip(models, bundle["models"], strict=True):
        model.own_ranker = None if listed["ranker"] is None else models[listed["ranker"]]
    ranker = models[bundle["reranker"]] if "reranker" in bundle else None
    return bundle["definition"], [models[number] for number in bundle["members"]], ranker


class BundledModel(RunningModel):
    """One of the models that bundle.json lists. Its files stay mapped until nothing refers to it."""

    def __init__(self, folder: Path, listed: Mapping[str, Any]) -> None:
        self.path, self.flags = folder / listed["graph"], listed["flags"]
        self.own_ranker: RunningModel | None = None
        self.window_settings = build(WindowArguments, self.flags)
        self.longest_window, self.page_input = listed["longest_window"], listed["page_input"]
        self.reads_pages = listed["reads_pages"]
        self.collator = Collator(listed["pad_id"], listed["token_types"])
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() and int(threads) else usable_cores()
        options.enable_mem_pattern = False  # It would keep a plan for each length of window.
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Leave the cores to the next member.
        try:
            definition = (folder / listed["tokenizer"]).read_text(encoding="utf-8")
            self.tokenizer = PlainTokenizer(definition, **listed["tokens"])
            self.tokenizer.backend  # noqa: B018
            graph, weights = self.path, self.path.with_name(f"{self.path.name}.data")
            if weights.exists() and (graph.is_symlink() or weights.is_symlink()):  # ONNX Runtime follows no link.
                data = weights.read_bytes()
                options.add_external_initializers_from_files_in_memory([weights.name], [data], [len(data)])
            self._session = runtime.InferenceSession(
                graph.read_bytes() if graph.is_symlink() else graph, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime and tokenizers each raise their own.
            raise InputError(
                f"The bundle {folder} cannot be loaded. Copy all of it again, or export it again. ({first_line(error)})"
            ) from None
        self._inputs = [given.name for given in self._session.get_inputs()]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """A hash of the graph and its weights."""
        return digest(map(file_hash, sorted(self.path.parent.glob(f"{self.path.name}*"))))

    @contextmanager
    def running(self) -> Iterator[LogitsFunction]:
        """The function that runs the graph."""
        yield self._logits_of

    def _logits_of(self, batch: Batch) -> tuple[Floats, Floats | None]:
        spans, *types = self._session.run(None, {name: batch[name] for name in self._inputs})
        return spans, types[0] if types else None

    def batches(self, windows: WindowList) -> list[list[int]]:
        """One window at a time. That is as fast on a CPU, and no window's logits depend on its neighbours."""
        return [[index] for index in range(len(windows))]

    def ranker(self, loaded: dict[Path, RunningModel]) -> RunningModel | None:
        """Another model of the bundle."""
        return self.own_ranker
