"""The flags with which run_answer.py, `ask` and `serve` load a model, and say what it reads."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..command_line import KEEP_FREED_MEMORY_HELP, MAX_WINDOWS_HELP
from ..data.formats import ENCODING_HELP
from ..errors import InputError, check_range
from ..models.model_flags import DEFAULT_RANKER, DEFAULT_READER, NO_RANKER, Precision
from ..serving.reader import Reader
from ..storage.run_files import is_bundle
from ..text.file_kinds import check_documents_exist

if TYPE_CHECKING:
    from ..documents.document_index import DocumentIndex


@dataclass(frozen=True, kw_only=True)
class ReaderArguments:
    """What all three commands take."""

    model: str = field(
        default="",
        metadata={
            "help": f"A checkpoint, a Hub model, any stage's output or a bundle. For --documents, {DEFAULT_READER}."
        },
    )
    documents: list[str] = field(
        default_factory=list,
        metadata={"help": "Text, Markdown, HTML, PDF, mail and Office files, and folders of them."},
    )
    exclude: list[str] = field(
        default_factory=list, metadata={"help": "Paths or patterns to leave out, such as 'old/*'."}
    )
    max_windows: int | None = field(default=None, metadata={"help": f"{MAX_WINDOWS_HELP} For --documents, 3."})
    reranker: str | None = field(
        default=None,
        metadata={"help": f"What ranks the passages, or none. If not given, a bundle's own or {DEFAULT_RANKER}."},
    )
    encoding: str | None = field(default=None, metadata={"help": ENCODING_HELP})
    revision: str | None = field(default=None, metadata={"help": "Branch, tag or commit of a Hub model."})
    cache_dir: str | None = field(default=None, metadata={"help": "Where Hub models and indexes are cached."})
    precision: Precision = field(
        default="auto", metadata={"help": "auto takes the fastest float that the hardware does natively."}
    )
    use_cpu: bool = field(default=False, metadata={"help": "Even if there is a GPU."})
    trust_remote_code: bool = field(default=False, metadata={"help": "Run the model's own code from the Hub."})
    keep_freed_memory: bool = field(default=True, metadata={"help": KEEP_FREED_MEMORY_HELP})

    def __post_init__(self) -> None:
        if self.documents and not self.model:
            object.__setattr__(self, "model", DEFAULT_READER)
        if not self.model:
            raise InputError("--model is needed: a checkpoint, a Hub model, or the output of a stage.")
        if self.reranker and not self.documents:
            raise InputError("--reranker ranks the passages of --documents, and there are none.")
        check_range(self, "max_windows", least=1)
        check_documents_exist([Path(name).expanduser() for name in self.documents])

    def index(self, reader: Reader) -> "DocumentIndex":
        """The index of --documents."""
        return reader.index(self.documents, self.encoding, self.exclude)

    def load(self) -> Reader:
        """The `Reader`. Unless it is a bundle, the process is first set up for torch."""
        if self.reranker not in (None, NO_RANKER) or not is_bundle(Path(self.model)):
            if not find_spec("torch"):
                raise InputError(f"{self.reranker or self.model} is no bundle, and torch is not installed here.")
            # These import torch, which --help and a mistake in the input need not wait for.
            import transformers

            from ..models.hardware import keep_freed_memory, use_every_core

            use_every_core()
            if self.keep_freed_memory:
                keep_freed_memory()
            transformers.logging.disable_progress_bar()
        return Reader(
            self.model,
            device="cpu" if self.use_cpu else None,
            precision=self.precision,
            trust_remote_code=self.trust_remote_code,
            cache_dir=self.cache_dir,
            revision=self.revision,
            reranker=self.reranker,
        )
