"""Write and read a dataset's logits a few pages at a time. A page that is read whole takes a megabyte."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from ..data.examples import Example, QuestionSet, fingerprint_of
from ..errors import InputError
from ..storage import logits as logits_file
from ..storage.logits import LOGITS_FILE, DatasetLogits, logits_metadata, logits_rows, stream_logits
from ..storage.run_files import check_weights
from . import candidate_scores as scores_file
from . import page_logits as pages_file
from .candidate_scores import SCORES_FILE, score_rows, weights_of_shard
from .page_logits import PAGES_FILE, ROWS_HELD, PageLogits, check_same_run, page_rows, read_page


def write_shards(folder: Path, shards: Iterable[PageLogits], weights: str) -> None:
    """Save a dataset's logits, its pages and, unless those are read whole, its candidates' scores."""
    shards = iter(shards)
    first = next(shards)
    of_logits, of_pages = logits_metadata(DatasetLogits(first.logits.questions, [], weights)), dict[str, str]()
    has_scores = not any(page.is_whole for page in first.pages)
    with ExitStack() as files:  # They are closed in reverse, so logits are there only if the others are.
        add_logits = files.enter_context(logits_file.FORMAT.writing(folder / LOGITS_FILE, of_logits))
        add_pages = files.enter_context(pages_file.FORMAT.writing(folder / PAGES_FILE, of_pages))
        if has_scores:
            add_scores = files.enter_context(
                scores_file.FORMAT.writing(folder / SCORES_FILE, {"weights_fingerprint": weights})
            )

        def written() -> Iterator[Example]:
            for shard in itertools.chain([first], shards):
                add_logits(logits_rows(shard.logits))
                add_pages(page_rows(shard))
                if has_scores:
                    add_scores(score_rows(shard))
                yield from shard.logits.questions.examples

        of_logits["questions_fingerprint"] = of_pages["questions_fingerprint"] = fingerprint_of(written())


def stream_pages(folder: Path, weights: str) -> Iterator[PageLogits]:
    """Each page that `write_shards` has saved, alone with its logits."""
    with (
        stream_logits(folder / LOGITS_FILE, ROWS_HELD) as (of_logits, logits),
        pages_file.FORMAT.read(folder / PAGES_FILE, ROWS_HELD) as (of_pages, batches),
    ):
        check_weights(folder.parent.parent, weights, folder / LOGITS_FILE, of_logits["weights_fingerprint"])
        check_same_run(folder, of_pages, of_logits["questions_fingerprint"])
        for row in (row for batch in batches for row in batch.to_pylist()):
            pairs = list(itertools.islice(logits, len(row["candidates"])))
            questions = QuestionSet(of_logits["name"], [example for example, _ in pairs], of_logits["labelled"])
            page = read_page(row, (example.context for example in questions.examples))
            yield PageLogits([page], DatasetLogits(questions, [own for _, own in pairs], weights))


def is_saved(folder: Path, weights: str, has_scores: bool) -> bool:
    """Whether an earlier attempt has left all of a dataset's files whole, from these weights."""
    with suppress(InputError):
        for _ in stream_pages(folder, weights):
            pass
        return not has_scores or weights_of_shard(folder / SCORES_FILE) == weights
    return False
