"""The fair test's table: changes to the training against one plain side, each trained with the same seeds."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.examples import QuestionSet
from ..data.languages import languages_of
from ..errors import counted
from ..files import escape_formula
from ..numerics import Floats
from ..postprocess.base import FEW_SHOT, exposure
from ..postprocess.metrics import question_scores
from ..storage.saved_run import SPLITS, SavedRun
from .intervals import Gain, gains_over_seeds
from .tables import Table

IN_DOMAIN, DEV, UNSEEN = "in domain", "dev", "unseen"
DEV_PREFIX = "val-"  # fair_test.sh gives it to the course's dev files.
HEADER = ["questions", "count", "model", "seeds", "f1", "std", "gain", "gain_low", "gain_high", "detectable"]
HEADER += ["verdict", "time"]


@dataclass(frozen=True)
class Group:
    """The questions of one column that no run has met."""

    passages: Sequence[str]
    scores: Mapping[str, Floats]  # For each row, its (seeds, questions) F1.
    marks: Mapping[str, str]


@dataclass(frozen=True)
class FairTest:
    """`rows` has each row's runs, by seed. The `outsiders` are single runs, such as the untouched checkpoint."""

    rows: Mapping[str, Sequence[SavedRun]]
    plain: str
    outsiders: Sequence[str]
    groups: Mapping[str, Group]
    judged: str  # The group that the verdict is on.
    left_out: int

    @classmethod
    def of(cls, rows: Mapping[str, Sequence[SavedRun]], plain: str, outsiders: Sequence[str]) -> "FairTest":
        """Score the runs' saved answers. A question is left out if any run was trained or chosen on its passage."""
        first, left_out = rows[plain][0], 0
        parts: dict[str, list[Group]] = {IN_DOMAIN: [], DEV: [], UNSEEN: []}
        for split, name in [(each, name) for each in SPLITS for name in first.datasets[each]]:
            if not (questions := first.read(split, name).questions).labelled:
                continue
            met = {row: exposure([run.lineage for run in rows[row]], split, questions) for row in rows}
            kept = questions.take(~np.any([each.trained | each.chosen for each in met.values()], axis=0))
            left_out += len(questions) - len(kept)
            scores = {row: np.array([_f1(run, split, kept) for run in rows[row]]) for row in rows}
            part = Group(kept.passage_keys, scores, {row: FEW_SHOT * met[row].few_shot for row in rows})
            is_seen = split == "eval" or name.casefold() in map(str.casefold, first.lineage.datasets)
            for title in [IN_DOMAIN] if is_seen else [DEV, UNSEEN] if name.startswith(DEV_PREFIX) else [UNSEEN]:
                parts[title] += [part] if len(kept) else []
        groups = {title: _joined(listed) for title, listed in parts.items() if listed}
        return cls(rows, plain, outsiders, groups, next(reversed(groups), ""), left_out)

    @cached_property
    def gains(self) -> dict[str, dict[str, Gain]]:
        """For each group, each other row's gain over the plain side."""
        changes = [row for row in self.rows if row not in (self.plain, *self.outsiders)]
        found: dict[str, dict[str, Gain]] = {title: {} for title in self.groups}
        for title, group in self.groups.items():
            for names in filter(None, [*([row] for row in self.outsiders), changes]):
                gains = np.array([group.scores[row] - group.scores[self.plain] for row in names])
                found[title] |= zip(names, gains_over_seeds(gains, group.passages), strict=True)
        return found

    def table(self) -> Table:
        """A row for each change: F1 and gain in each group, the verdict, and the cost."""
        rows = [["model"]]
        for title, group in self.groups.items():
            rows[0] += [f"{title} F1 ({len(group.passages):,})", "gain"]
        rows[0] += ["verdict", "would find", "time"]
        for name in self.rows:
            cells = [name]
            for title, group in self.groups.items():
                score = " ± ".join(_mean_and_deviation(group.scores[name], ".1f"))
                cells += [f"{score} {group.marks[name]}".strip(), _gain_cell(self.gains[title].get(name))]
            gain = self.gains[self.judged].get(name, Gain(0, doubt="It is the plain side."))
            verdict, detectable = gain.verdict * (name != self.plain), "" if gain.doubt else f"{gain.detectable:.1f}"
            rows.append([*cells, verdict, detectable, self._time(name)])
        note = (
            f"Gains are over {self.plain}. Their 95% intervals cover the luck of seeds and of questions, and those of "
            f"a column's changes hold together. The verdict is on the {self.judged} questions. Such a test would find "
            f'a true gain of "would find" about four times in five. Time is that of training, against {self.plain}.'
        )
        if self.left_out:
            note += f" {counted(self.left_out, 'questions')} are left out, since some run has met their passages."
        return Table(f"F1, mean ± standard deviation over {counted(len(self.rows[self.plain]), 'seeds')}:", rows, note)

    def _time(self, name: str) -> str:
        own, plain = (_training_seconds(self.rows[row]) for row in (name, self.plain))
        return f"{own / plain:.1f}×" if own and plain and name not in self.outsiders else ""

    def spreadsheet(self) -> list[list[str]]:
        """The rows of results.csv."""
        rows = [HEADER]
        for title, group in self.groups.items():
            for name, runs in self.rows.items():
                score, gain = _mean_and_deviation(group.scores[name], ".2f"), self.gains[title].get(name, Gain(np.nan))
                numbers = (gain.mean, gain.mean - gain.margin, gain.mean + gain.margin, gain.detectable)
                cells = [title, str(len(group.passages)), escape_formula(name), str(len(runs)), *[*score, ""][:2]]
                cells += ["" if np.isnan(number) else f"{number:z.2f}" for number in numbers]
                verdict = gain.verdict if title == self.judged and name != self.plain else ""
                rows.append([*cells, verdict, self._time(name).removesuffix("×")])
        return rows

    def finding(self) -> str:
        """The verdict in words: in full for one change, and else the names of those that differ."""
        gains = {name: gain for name, gain in self.gains[self.judged].items() if name not in self.outsiders}
        kind = f"{self.judged} questions" if len(self.groups) > 1 else "questions"
        seeds, questions = len(self.rows[self.plain]), counted(len(self.groups[self.judged].passages), kind)
        if len(gains) == 1:
            return verdict_sentence(next(iter(gains.values())), seeds, questions, self.plain)
        if not any(gain.verdict != "no verdict" for gain in gains.values()):
            return f"No verdict: {next((gain.doubt for gain in gains.values()), 'there is no change')}."
        sentences = [f"Over {counted(seeds, 'seeds')} and {questions}, against {self.plain}:"]
        starts = {"gain": "A gain", "loss": "A loss", "not shown": "No difference is shown"}
        for verdict, start in starts.items():
            if names := [name for name in gains if gains[name].verdict == verdict]:
                sentences.append(f"{start} for {', '.join(names)}.")
        sentences += [f"No verdict for {name}: {gain.doubt}." for name, gain in gains.items() if gain.doubt]
        return " ".join(sentences)


def verdict_sentence(gain: Gain, seeds: int, questions: str, baseline: str) -> str:
    """The verdict on one change."""
    if gain.doubt:
        return f"No verdict: {gain.doubt}."
    word = {"gain": "A gain", "loss": "A loss"}.get(gain.verdict, "No difference is shown")
    return (
        f"{word}: over {seeds} seeds and {questions}, the F1 differs from that of "
        f"{baseline} by {gain.mean:+z.1f} (95% interval: {gain.mean - gain.margin:+z.1f} to "
        f"{gain.mean + gain.margin:+z.1f}, for the luck of both). Such a test would find a true gain of "
        f"{gain.detectable:.1f} about four times in five, and may miss a smaller one."
    )


def _f1(run: SavedRun, split: str, questions: QuestionSet) -> list[float]:
    answers = run.read_json(f"{split}/{questions.name}/predictions.json")
    pairs = zip(questions.examples, languages_of(questions), strict=True)
    return [
        100 * question_scores(answers[each.id], each.answers, questions.version_2, rules)[1] for each, rules in pairs
    ]


def _joined(parts: Sequence[Group]) -> Group:
    names = parts[0].scores
    return Group(
        [passage for part in parts for passage in part.passages],
        {name: np.hstack([part.scores[name] for part in parts]) for name in names},
        {name: max(part.marks[name] for part in parts) for name in names},
    )


def _mean_and_deviation(scores: Floats, form: str) -> list[str]:
    means = scores.mean(axis=1)
    return [f"{means.mean():{form}}", *([f"{means.std(ddof=1):{form}}"] if len(means) > 1 else [])]


def _gain_cell(gain: Gain | None) -> str:
    if gain is None:
        return ""
    interval = "" if gain.doubt else f" ({gain.mean - gain.margin:+z.1f}, {gain.mean + gain.margin:+z.1f})"
    return f"{gain.mean:+z.1f}{interval}"


def _training_seconds(runs: Sequence[SavedRun]) -> float:
    """The median over the runs that have timed their steps, or 0."""
    figures = [(run.read_json("train_results.json"), run.read_json("trainer_state.json")) for run in runs]
    seconds = [times["seconds_a_step"] * state["global_step"] for times, state in figures if "seconds_a_step" in times]
    return statistics.median(seconds or [0])
