"""The scripts that do without transformers take their flags as those with HfArgumentParser do."""

import pytest

from run_ensemble import EnsembleArguments
from run_quesbelm import StackArguments
from utils.command_line import Parser
from utils.commands.answer import RunAnswerArguments
from utils.postprocess.decoding import ThresholdArguments
from utils.training.arguments import StageParser
from utils.training.flags import RunArguments


@pytest.mark.parametrize("group", [EnsembleArguments, StackArguments, ThresholdArguments, RunAnswerArguments])
def test_every_flag_has_the_same_spellings_and_values(group):
    def described(parser):
        return [
            (action.option_strings, action.dest, action.nargs, action.const, list(action.choices or ()))
            for action in parser._actions
        ]

    assert described(Parser(None, [group])) == described(StageParser(None, dataclass_types=[group]))


@pytest.mark.parametrize(("text", "expected"), [('"false"', False), ("no", False), ("0", False), ('"Yes"', True)])
def test_a_switch_may_be_written_out(tmp_path, text, expected):
    (tmp_path / "flags.yaml").write_text(f"overwrite_output_dir: {text}")
    for parser in (Parser(None, [EnsembleArguments]), StageParser(None, dataclass_types=[RunArguments])):
        assert parser.given_flags([str(tmp_path / "flags.yaml")]) == {"overwrite_output_dir": expected}
