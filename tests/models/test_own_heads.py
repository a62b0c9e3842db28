"""A model with code of its own keeps its trained head, or is refused."""

import json
import shlex
import shutil

import pytest
from helpers import SAMPLE, SMALL, run

import run_expert
import run_multidataset
from utils import InputError, Reader

CODE = """
from torch import nn
from transformers import DistilBertForQuestionAnswering


class TwoLayerHead(DistilBertForQuestionAnswering):
    def __init__(self, config):
        super().__init__(config)
        self.qa_outputs = nn.Sequential(nn.Linear(config.dim, 8), nn.GELU(), nn.Linear(8, 2))
        self.post_init()
"""


def test_the_next_command_keeps_the_flag_and_without_it_the_run_is_refused(tiny_model, tmp_path, capsys):
    start = shutil.copytree(tiny_model(), tmp_path / "start")
    (start / "two_layers.py").write_text(CODE)
    config = json.loads((start / "config.json").read_text())
    config["auto_map"] = {"AutoModelForQuestionAnswering": "two_layers.TwoLayerHead"}
    (start / "config.json").write_text(json.dumps(config))
    flags = SMALL | {"train_file": SAMPLE / "train", "max_steps": 1, "output_dir": tmp_path / "multi"}
    run(run_multidataset, **flags, model_name_or_path=start, trust_remote_code=True)
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]
    with pytest.raises(InputError, match=r"would lose its trained weights qa_outputs\.0.*--trust_remote_code"):
        run_expert.main([word for word in words if word != "--trust_remote_code"])
    run_expert.main(words)
    assert len(Reader(words[-1], trust_remote_code=True).members[0].checkpoint.model.qa_outputs) == 3
