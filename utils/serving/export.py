"""Make one self-contained ONNX bundle of a checkpoint, an ensemble or a stack. It answers without torch.

    qa-experts export --model runs/ensemble --output_dir bundle
    qa-experts export --model runs/final --output_dir bundle --precision int8 --validation_file data/validation

Reader, `answer` and `serve` take the bundle as their model.
"""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..command_line import Parser, build, next_command
from ..data.examples import digest
from ..data.formats import LayoutArguments
from ..errors import import_extra, logger
from ..files import write_json, write_text
from ..postprocess.decoding import DecodingArguments
from ..storage.run_directory import RunDirectory
from ..storage.run_files import BUNDLE, matching
from ..storage.saved_runs import READING_FLAGS, check_directories
from ..storage.weights import refuse_bundle
from .bundles import FORMAT_VERSION, BundledModel
from .export_checks import Validation, check_logits, probe_batch
from .page_reader import rankers_of
from .reader import Reader

if TYPE_CHECKING:
    from .loaded_runs import LoadedRun

# All of a definition that answering needs. The rest has paths of the machine that it was made on.
SETTINGS = {
    *("method", "weights", "gate", "router", "temperature", "abstains"),
    *("word_weights", "learned", "short_score", "long_threshold", "short_threshold"),
    *(flag.name for flag in fields(DecodingArguments)),
}


@dataclass(frozen=True)
class ExportArguments:
    """The flags of `export`."""

    model: str = field(default="", metadata={"help": "A checkpoint, a Hub model, or the output of any stage."})
    output_dir: str = field(default="", metadata={"help": "Where the bundle goes."})
    precision: Literal["fp32", "int8"] = field(
        default="fp32", metadata={"help": "int8 is smaller and faster, and changes some answers."}
    )
    validation_file: list[str] = field(
        default_factory=list, metadata={"help": "Labelled data. A bundle that loses more than 1 F1 on it is refused."}
    )
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier bundle."})
    revision: str | None = field(default=None, metadata={"help": "Branch, tag or commit of a Hub model."})
    trust_remote_code: bool = field(default=False, metadata={"help": "Run the model's own code from the Hub."})

    def __post_init__(self) -> None:
        check_directories("--model", [self.model] if self.model else [], self.output_dir)


def export(arguments: ExportArguments, layout: LayoutArguments) -> list[Path]:
    """Write the bundle, once it has passed its checks. Returns its files."""
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    refuse_bundle(Path(arguments.model))
    import_module("transformers").logging.disable_progress_bar()

    # 1. Load the members, the rankers that choose their candidates, and any data to check the bundle on.
    options = {"revision": arguments.revision, "trust_remote_code": arguments.trust_remote_code}
    reader = Reader(arguments.model, device="cpu", precision="fp32", **options)  # type: ignore[arg-type]
    rankers = rankers_of(reader.members)
    models: list[Any] = list(dict.fromkeys([*reader.members, *rankers.values()]))
    validation = Validation(arguments.validation_file, layout, reader.reads_pages)
    definition = {name: value for name, value in reader.definition.items() if name in SETTINGS}
    listed = [_describe(model, number) for number, model in enumerate(models)]
    for model, entry in zip(models, listed, strict=True):
        entry["ranker"] = models.index(rankers[model]) if model in rankers else None
    bundle = {
        "format_version": FORMAT_VERSION,
        "precision": arguments.precision,
        "definition": definition,
        "members": list(range(len(reader.members))),
        "models": listed,
    }

    output = Path(arguments.output_dir)
    inputs = {"model": digest([bundle, [model.checkpoint.fingerprint for model in models]])}
    inputs["validation"] = validation.fingerprint
    files = [
        BUNDLE,
        *(name for entry in listed for name in (entry["graph"], f"{entry['graph']}.data", entry["tokenizer"])),
    ]
    with RunDirectory(output, "export", {"precision": arguments.precision}, inputs, files) as directory:
        if directory.begin(arguments.overwrite_output_dir):
            # 2. Write each model's graph, and check its logits against torch's.
            expected = validation.scores(reader)
            differences = [
                _export_model(model, entry, directory.work, arguments.precision)
                for model, entry in zip(models, listed, strict=True)
            ]
            write_json(directory.work / BUNDLE, bundle)

            # 3. Check the whole bundle's answers, and only then put it in place.
            directory.finish(logit_differences=differences, scores=validation.check(directory.work, expected))
    if arguments.precision == "int8" and not arguments.validation_file:
        logger.warning("int8 changes some answers. To measure that on your data, export with --validation_file.")
    return matching(output, files)


def _describe(model: "LoadedRun", number: int) -> dict[str, Any]:
    flags = {name: model.flags[name] for name in READING_FLAGS if name in model.flags}
    return {
        "graph": f"model_{number}.onnx",
        "tokenizer": f"tokenizer_{number}.json",
        "tokens": {name: value for name, value in asdict(model.tokenizer).items() if name != "definition"},
        "pad_id": model.collator.pad_id,
        "token_types": model.collator.with_token_types,
        "longest_window": model.longest_window,
        "reads_pages": model.reads_pages,
        "page_input": model.page_input,
        "flags": flags | asdict(model.window_settings),
    }


def _export_model(model: "LoadedRun", listed: dict[str, Any], folder: Path, precision: str) -> float:
    """Returns the mean difference of the graph's logits from torch's."""
    from ..models.int8 import EvenedLinear
    from ..models.onnx_graphs import save_graph, trace

    logger.info(f"Exporting {model.path}.")
    exported = model.checkpoint
    if exported.adapter:  # It shares its base with the other members, and a graph needs the two merged.
        exported = type(model)(str(model.path), model.runtime).checkpoint
    if precision == "int8":
        exported = replace(exported, model=copy.deepcopy(exported.model))
        exported.to_int8(EvenedLinear)
    save_graph(trace(exported.model, probe_batch(model)), folder / listed["graph"], precision)
    write_text(folder / listed["tokenizer"], model.tokenizer.definition)
    return check_logits(model, BundledModel(folder, listed, []), precision)


def main(argv: Sequence[str] | None = None) -> None:
    """Export a model, and say how to use the bundle."""
    flags = Parser(__doc__, [ExportArguments, LayoutArguments]).given_flags(argv)
    arguments = build(ExportArguments, flags)
    size = sum(path.stat().st_size for path in export(arguments, build(LayoutArguments, flags)))
    print(f"The bundle is in {arguments.output_dir} ({arguments.precision}, {size / 1e6:,.0f} MB). Next:")
    print(f"  {next_command('serve', '--model', arguments.output_dir)}")
