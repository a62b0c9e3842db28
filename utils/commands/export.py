"""Make one self-contained ONNX bundle of a checkpoint, an ensemble or a stack. It answers without torch.

    qa-experts export --model runs/ensemble --output_dir bundle
    qa-experts export --model runs/final --output_dir bundle --precision int8 --validation_file data/validation
    qa-experts export --model runs/final --output_dir bundle --reranker cross-encoder/ms-marco-MiniLM-L6-v2

Reader, `answer`, `ask` and `serve` take the bundle as their model.
"""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..command_line import Parser, build, next_command
from ..data.examples import AnswerType, Example, QuestionSet, digest
from ..data.formats import LayoutArguments
from ..data.languages import languages_of
from ..data.records import read_records
from ..errors import InputError, import_extra, logger
from ..files import write_json, write_text
from ..models.batching import Batch
from ..models.bundles import FORMAT_VERSION, BundledModel
from ..models.inference import RunningModel
from ..models.model_flags import NO_RANKER
from ..models.windows import Windower
from ..pages.formats import parse_page, parse_prediction
from ..pages.metrics import official_scores
from ..pages.page import Page
from ..postprocess.metrics import question_scores
from ..serving.page_reader import rankers_of
from ..serving.reader import Reader
from ..serving.requests import AnswerOptions
from ..storage.member_runs import check_directories
from ..storage.run_directory import RunDirectory
from ..storage.run_files import BUNDLE, matching, refuse_bundle
from ..storage.saved_run import READING_FLAGS, SavedRun, read_stored_json
from ..storage.upgrades import upgrade_bundle

MOST_F1_LOST = 1.0
# The mean difference of the logits from torch's, as a share of their standard deviation.
TOLERANCES = {"fp32": 1e-3, "int8": 0.1}
STORY = (
    "In May 1911 the ferry Solveig left Arendal with 212 people on board. Her captain, Jonas Berg, had sailed the "
    "route for nine years. Near the lighthouse a valve broke, and the crew needed 40 minutes to mend it. "
)


def _probes(model: RunningModel) -> list[Example]:
    """Windows from a few tokens to the full length. For pages they are candidates."""
    kind = AnswerType.NONE if model.reads_pages else None
    contexts = ["Jonas Berg.", STORY, STORY * (model.window_settings.max_seq_length // 40 + 1)]
    return [Example("probe", "Who was the captain of the ferry?", text, answer_type=kind) for text in contexts]


def probe_batch(model: RunningModel) -> Batch:
    """A short and a longer window, to trace the model with."""
    return model.collator.arrays(
        list(Windower(model.tokenizer, model.window_settings).windows(_probes(model), [0] * 3))[:2]
    )


def check_logits(original: RunningModel, exported: RunningModel, precision: str) -> float:
    """The mean difference between two models' logits. It is an error if that is more than rounding explains."""

    def logits(model: RunningModel, kind: str) -> np.ndarray:
        return np.concatenate([getattr(row, kind).ravel() for row in rows[model]])

    rows = {model: model.logits(_probes(original)).rows for model in (original, exported)}
    kinds = ["logits", "null_logits", *(["type_logits"] if original.reads_pages else [])]
    if original.reads_pages and not logits(original, "logits").any():  # A cross-encoder only ranks.
        kinds = ["type_logits"]
    spread = max(float(np.concatenate([logits(original, kind) for kind in kinds]).std()), 1e-3)
    difference = max(float(np.abs(logits(exported, kind) - logits(original, kind)).mean()) for kind in kinds)
    if difference > TOLERANCES[precision] * spread:
        remedy = " Export it in fp32." if precision == "int8" else ""
        raise InputError(f"In ONNX, the logits of {original.path} differ from torch's by {difference:.2g}.{remedy}")
    logger.info(f"Its logits differ from torch's by {difference:.2g} on average.")
    return difference


class BundleCheck:
    """The labelled questions or pages of --validation_file, of which there may be none."""

    def __init__(self, files: Sequence[str], layout: LayoutArguments, for_pages: bool) -> None:
        self.datasets: list[QuestionSet] = []
        self.pages: list[Page] = []
        for source in layout.resolve(files):
            if for_pages:
                records = read_records(source.location, encoding=source.encoding)
                self.pages += [parse_page(record, location) for location, record in records]
            else:
                self.datasets.append(layout.read(source)[0])
        if not all(dataset.labelled for dataset in self.datasets) or not all(page.annotations for page in self.pages):
            raise InputError("--validation_file needs answers, to score the bundle against.")
        self.fingerprint = digest([[data.fingerprint for data in self.datasets], [p.fingerprint for p in self.pages]])

    def scores(self, reader: Reader) -> dict[str, float]:
        """The reader's F1, pooled over the files. For pages, the long and the short F1 at the best thresholds."""
        if self.pages:
            found = reader.answer(self.pages, AnswerOptions(abstains=False))
            answers = dict(parse_prediction(ranked[0]["prediction"], "a prediction") for ranked in found)
            figures = official_scores(answers, {page.id: page.annotations for page in self.pages})
            return {f"{kind} F1": 100 * figures[f"{kind}-best-threshold-f1"] for kind in ("long", "short")}
        f1 = [
            question_scores(ranked[0]["answer"], example.answers, dataset.version_2, language)[1]
            for dataset in self.datasets
            for example, language, ranked in zip(
                dataset.examples, languages_of(dataset), reader.answer(dataset.examples), strict=True
            )
        ]
        return {"F1": 100 * float(np.mean(f1))} if f1 else {}

    def check(self, bundle: Path, expected: dict[str, float]) -> dict[str, dict[str, float]]:
        """The scores of the bundle beside the `expected` ones. It is an error if it loses more than MOST_F1_LOST."""
        found = self.scores(Reader(bundle)) if expected else {}
        for name, score in found.items():
            result = f"The bundle's {name} is {score:.2f}, and that of the model in fp32 {expected[name]:.2f}."
            if score < expected[name] - MOST_F1_LOST:
                raise InputError(
                    f"{result} That is more than {MOST_F1_LOST:g} lower, so it is not kept. Export in fp32."
                )
            logger.info(result)
        return {"bundle": found, "torch": expected} if found else {}


@dataclass(frozen=True)
class ExportArguments:
    """The flags of `export`."""

    model: str = field(default="", metadata={"help": "A checkpoint, a Hub model, or the output of any stage."})
    output_dir: str = field(default="", metadata={"help": "Where the bundle goes."})
    precision: Literal["fp32", "int8"] = field(
        default="fp32", metadata={"help": "int8 is smaller and faster, and changes some answers."}
    )
    reranker: str | None = field(
        default=None, metadata={"help": "A cross-encoder that goes into the bundle, in int8, to rank passages for ask."}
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
    options: dict[str, Any] = {"revision": arguments.revision, "trust_remote_code": arguments.trust_remote_code}
    reader = Reader(
        arguments.model, device="cpu", precision="fp32", reranker=arguments.reranker or NO_RANKER, **options
    )
    rankers = rankers_of(reader.members)
    reranker = reader.ranker()
    models: list[Any] = list(dict.fromkeys(filter(None, [*reader.members, *rankers.values(), reranker])))
    validation = BundleCheck(arguments.validation_file, layout, reader.reads_pages)
    listed = [_describe(model, number) for number, model in enumerate(models)]
    for model, entry in zip(models, listed, strict=True):
        entry["ranker"] = models.index(rankers[model]) if model in rankers else None
    bundle = {
        "format_version": FORMAT_VERSION,
        "precision": arguments.precision,
        "definition": reader.combiner.definition(),
        "members": list(range(len(reader.members))),
        "models": listed,
    } | ({"reranker": models.index(reranker)} if reranker else {})

    output = Path(arguments.output_dir)
    inputs = {
        "model": digest(
            [_as_stored(bundle, output, type(reader.combiner)), [model.checkpoint.fingerprint for model in models]]
        )
    }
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
                _export_model(model, entry, directory.work, "int8" if model is reranker else arguments.precision)
                for model, entry in zip(models, listed, strict=True)
            ]
            write_json(directory.work / BUNDLE, bundle)

            # 3. Check the whole bundle's answers, and only then put it in place.
            directory.finish(logit_differences=differences, scores=validation.check(directory.work, expected))
    if arguments.precision == "int8" and not arguments.validation_file:
        logger.warning("int8 changes some answers. To measure that on your data, export with --validation_file.")
    return matching(output, files)


def _as_stored(bundle: dict[str, Any], folder: Path, combiner: Any) -> dict[str, Any]:
    """The folder's own bundle.json, if that says the same as `bundle` in an earlier release's words."""
    if not (folder / BUNDLE).is_file() or not SavedRun.open(folder, may_be_unfinished=True).stage:
        return bundle
    stored = read_stored_json(folder / BUNDLE, FORMAT_VERSION)

    def meaning(own: dict[str, Any]) -> str:
        flags = [{name: value for name, value in model["flags"].items() if value} for model in own["models"]]
        return digest([combiner.of(own["definition"]).definition(), flags, own.get("reranker")])

    return stored if meaning(upgrade_bundle(copy.deepcopy(stored))) == meaning(bundle) else bundle


def _describe(model: Any, number: int) -> dict[str, Any]:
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


def _export_model(model: Any, listed: dict[str, Any], folder: Path, precision: str) -> float:
    """Returns the mean difference of the graph's logits from torch's."""
    from ..models.onnx_graphs import save_graph, trace

    logger.info(f"Exporting {model.path}.")
    exported = model.checkpoint
    if exported.adapter:  # It shares its base with the other members, and a graph needs the two merged.
        exported = type(model)(model.run, model.runtime, is_member=False).checkpoint
    if precision == "int8":
        exported = replace(exported, model=copy.deepcopy(exported.model))
        exported.to_int8(only_rescales=True)
    save_graph(trace(exported.model, probe_batch(model)), folder / listed["graph"], precision)
    write_text(folder / listed["tokenizer"], model.tokenizer.definition)
    return check_logits(model, BundledModel(folder, listed), precision)


def main(argv: Sequence[str] | None = None) -> None:
    """Export a model, and say how to use the bundle."""
    flags = Parser(__doc__, [ExportArguments, LayoutArguments]).given_flags(argv)
    arguments = build(ExportArguments, flags)
    size = sum(path.stat().st_size for path in export(arguments, build(LayoutArguments, flags)))
    print(f"The bundle is in {arguments.output_dir} ({arguments.precision}, {size / 1e6:,.0f} MB). Next:")
    print(f"  {next_command('serve', '--model', arguments.output_dir)}")
