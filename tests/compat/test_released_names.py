"""Programs written against version 0.1. names_0_1.json has its public names, each with its parameters if it has any."""

import inspect
import operator
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import PAGES, ROOT, SAMPLE, SMALL, command, load, run, write_lines

import run_expert
from utils.errors import InputError

RELEASED = load(Path(__file__).parent / "names_0_1.json")


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_imports_and_takes_its_old_arguments(module):
    imported = import_module(module)
    for name, parameters in RELEASED[module].items():
        found = operator.attrgetter(name)(imported)
        if parameters is not None:
            signature, names = inspect.signature(found), parameters.replace("*", "").split()
            positional = [word for word in parameters.split() if not word.startswith("*")]
            assert list(signature.parameters)[: len(positional)] == positional, name
            if "self" not in names:
                signature.bind(**dict.fromkeys(names))


def test_a_renamed_argument_reaches_the_function():
    with pytest.raises(InputError, match="line 3: expected a JSON object"):
        import_module("utils.fields").as_object(value=[], place="line 3")


def test_old_paths_that_needed_no_torch_still_do_not():
    code = (
        "import sys; from utils.combining import product_of_experts; from utils.ensemble import run_ensemble;"
        "from utils.quesbelm import *; from utils.formats import *; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize("kind", ["questions", "pages"])
def test_a_task_and_run_stage_give_what_the_script_gives(tiny_model, tmp_path, kind):
    data = SAMPLE / "train/news.jsonl" if kind == "questions" else write_lines(tmp_path / "news.jsonl", PAGES)
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": data, "validation_file": data, "test_file": data}
    flags |= {"do_train": True, "do_eval": True, "do_predict": True, "max_steps": 2}
    run(run_expert, **flags, output_dir=tmp_path / "script")
    given = import_module("utils.training_arguments").read_flags(
        None, {}, command(**flags, output_dir=tmp_path / "task")
    )
    import_module("utils.model_stage").run_stage("run_expert.py", run_expert.choose_task(given))
    for file in ("model.safetensors", "predict/news/predictions.json", "predict_results.json"):
        assert (tmp_path / "task" / file).read_bytes() == (tmp_path / "script" / file).read_bytes()
    assert load(tmp_path / "task/run.json")["inputs"] == load(tmp_path / "script/run.json")["inputs"]
