"""`export`, and answering from its bundles."""

import contextlib
import copy
import json
import shutil
import subprocess
import sys

import pytest
from helpers import PAGES, ROOT, SAMPLE, load, run

import run_ensemble
import run_expert
import run_quesbelm
from utils import InputError, Reader
from utils.commands import export
from utils.models import onnx_graphs

pytestmark = pytest.mark.slow

CONTEXT = "After the rain, Mira won the race in Oslo. " * 20
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = {"question": "Who won?", "context": CONTEXT}
# A bundle does without these, so its requirements need not list them.
BARRED = ["torch", "transformers", "datasets", "pandas", "scipy", "onnx", "matplotlib", "openpyxl", "jinja2", "peft"]


def approximately(results):
    return [pytest.approx(result, abs=1e-4) for result in results]


@pytest.fixture(scope="module")
def exported(save_logits, tiny_model, tmp_path_factory):
    """A gated ensemble of an adapter and a model with another tokenizer; its answers; and its bundle, moved away."""
    folder = tmp_path_factory.mktemp("exported")
    training = {"train_file": SAMPLE / "train/news.jsonl", "max_steps": 2, "learning_rate": 0.05, "lora_rank": 2}
    runs = [
        save_logits(
            folder / "runs/a", "bert", **training, do_train=True, do_eval=True, do_predict=True, save_strategy="no"
        ),
        save_logits(folder / "runs/b", "roberta", max_seq_length=64),
    ]
    run(run_ensemble, experts=runs, method="gate", max_answer_length=4, output_dir=folder / "runs/ensemble")
    expected = Reader(folder / "runs/ensemble", precision="fp32")(QUESTION, top_k=3)
    (folder / "model_0.onnx.data").touch()  # As where the working directory is another bundle.
    with contextlib.chdir(folder):
        run(export, model="runs/ensemble", output_dir="made", validation_file=SAMPLE / "validation", reranker=RANKER)
    scores = load(folder / "runs/ensemble/eval_results.json")
    shutil.rmtree(folder / "runs")
    return (folder / "made").rename(folder / "bundle"), expected, scores


def test_a_bundle_alone_answers_as_its_ensemble_did(exported):
    bundle, expected, _ = exported
    assert Reader(bundle)(QUESTION, top_k=3) == approximately(expected)
    scores = load(bundle / "run.json")["scores"]
    assert scores["bundle"] == scores["torch"]
    for file in bundle.iterdir():
        assert str(bundle.parent).encode() not in file.read_bytes() and b"site-packages" not in file.read_bytes(), file
        assert file.stat().st_mode == (bundle / "bundle.json").stat().st_mode or file.name == ".lock"


def test_answering_and_searching_need_no_torch(exported, tmp_path):
    bundle, expected, _ = exported
    (tmp_path / "race.txt").write_text(CONTEXT)
    code = f"""import sys
class Absent:
    def find_spec(name, *rest):
        if name in {BARRED}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import run_answer
run_answer.main(sys.argv[1:])"""

    def ask(*words):
        command = [sys.executable, "-c", code, "--model", bundle, "--question", "Who won?", "--json", *words]
        return json.loads(subprocess.check_output(command, cwd=ROOT))

    assert ask("--context", CONTEXT) == pytest.approx(expected[0], abs=1e-4)
    code = code.replace("import run_answer\nrun_answer.", "from utils.commands import ask\nask.")
    (tmp_path / "other.txt").write_text("Who? The one who won was not named.")
    found, original = ask("--documents", tmp_path), Reader(bundle, reranker=RANKER).ask("Who won?", tmp_path)
    assert [each["document"] for each in found] == [each["document"] for each in original]
    assert [each["long_score"] for each in found] == pytest.approx([each["long_score"] for each in original], abs=0.05)


def test_a_bundle_of_links_into_several_folders_answers(exported, tmp_path):
    bundle, expected, _ = exported
    for number, file in enumerate(bundle.iterdir()):
        (tmp_path / str(number)).mkdir()
        (tmp_path / file.name).symlink_to(shutil.copy(file, tmp_path / str(number) / "blob"))
    assert Reader(tmp_path)(QUESTION, top_k=3) == approximately(expected)


def test_a_stack_takes_its_ranker_and_thresholds_along(trained, tmp_path):
    run(
        run_quesbelm,
        readers=trained / "roberta",
        method="learned",
        long_threshold=0.4,
        short_threshold=0.4,
        output_dir=tmp_path / "stack",
    )
    run(export, model=tmp_path / "stack", output_dir=tmp_path / "bundle", validation_file=trained / "pages.jsonl")
    assert [model["ranker"] for model in load(tmp_path / "bundle/bundle.json")["models"]] == [1, None]
    found, expected = (Reader(tmp_path / name, precision="fp32")(PAGES) for name in ("bundle", "stack"))
    assert [{**each, "prediction": 0} for each in found] == approximately(
        {**each, "prediction": 0} for each in expected
    )
    assert any(each["answer"] == "Mira" for each in found)


def test_int8_is_kept_only_within_one_f1(tiny_model, tmp_path, monkeypatch):
    flags = {"model": tiny_model(), "output_dir": tmp_path, "precision": "int8", "validation_file": SAMPLE / "unseen"}
    graphs, trace = [], onnx_graphs.trace

    def trace_once(*given):
        graphs[:] = graphs or [trace(*given)]
        return copy.deepcopy(graphs[0])

    monkeypatch.setattr(onnx_graphs, "trace", trace_once)
    with monkeypatch.context() as patch:
        patch.setattr(
            export.BundleCheck,
            "scores",
            lambda _, reader: {"F1": 50 + 1.1 * hasattr(reader.members[0], "checkpoint")},
        )
        with pytest.raises(InputError, match=r"50\.00, and that of the model in fp32 51\.10"):
            run(export, **flags)
    with monkeypatch.context() as patch:
        patch.setitem(export.TOLERANCES, "int8", 0)
        with pytest.raises(InputError, match="differ from torch's"):
            run(export, **flags)
    assert not list(tmp_path.glob("*.onnx*")) and not (tmp_path / "bundle.json").exists()
    run(export, model=tiny_model(), output_dir=tmp_path, precision="int8")
    assert b"MatMulInteger" in (tmp_path / "model_0.onnx").read_bytes()
    alone, beside = Reader(tmp_path)(QUESTION), Reader(tmp_path)(["Who won?", "Where?"], [CONTEXT, "In Oslo."])[0]
    assert alone == beside and 0 < load(tmp_path / "run.json")["logit_differences"][0] < 0.01
    with pytest.raises(InputError, match="--precision was int8 and is now fp32"):
        run(export, model=tiny_model(), output_dir=tmp_path)


def test_a_bundle_stored_in_format_1_still_answers():
    stored = ROOT / "tests/stored/bundle_1"
    kept = load(ROOT / "tests/stored/format_2/one/eval/one/nbest_predictions.json")["q0"][0]
    found = Reader(stored)("Who won?", "Mira won in Oslo")
    assert (found["answer"], found["score"]) == (kept["text"], pytest.approx(kept["probability"], abs=1e-4))


def test_mistakes(exported, tiny_model, tmp_path, monkeypatch):
    bundle = shutil.copytree(exported[0], tmp_path / "bundle")
    with pytest.raises(InputError, match="exported in fp32"):
        Reader(bundle, precision="int8")
    with pytest.raises(InputError, match="ONNX bundle, which only answers"):
        run(run_expert, model_name_or_path=bundle, test_file=SAMPLE / "unseen", output_dir=tmp_path / "out")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/model_0.onnx").write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        run(export, model=tiny_model(), output_dir=tmp_path / "mine", overwrite_output_dir=True)
    (bundle / "model_1.onnx.data").write_bytes(b"cut")
    with pytest.raises(InputError, match="Copy all of it again"):
        Reader(bundle)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r'pip install ".\[onnx\]"'):
        Reader(bundle)


def test_threads_follow_the_cores_that_the_process_may_use(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {4, 5, 6}, raising=False)
    monkeypatch.setattr("utils.limits.CPU_QUOTA", tmp_path / "cpu.max")
    for quota, threads in {"max 100000": 3, "150000 100000": 2}.items():
        (tmp_path / "cpu.max").write_text(quota)
        session = Reader(ROOT / "tests/stored/bundle_1").members[0]._session
        assert session.get_session_options().intra_op_num_threads == threads
