"""The training step that a GPU gets, run on the CPU: packed rows, batched losses, and no waiting for the device."""

import copy
import functools

import numpy as np
import pytest
import torch
from helpers import ENCODERS, SAMPLE, SMALL, load, run, step, trainer_of
from safetensors.torch import load_file
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForQuestionAnswering, TrainerCallback

import run_expert
import run_multidataset
from utils.data.examples import AnswerType, Example, QuestionSet
from utils.data.formats import LayoutArguments
from utils.errors import InputError
from utils.models.checkpoints import load_checkpoint
from utils.models.model_flags import ModelArguments, WindowArguments
from utils.models.packing import plan_rows
from utils.models.window_tables import join_windows, windows_in_memory
from utils.models.windows import Windower
from utils.training import losses
from utils.training.sampling import MixtureSampler, training_pool
from utils.training.trainer import Parts, QuestionAnsweringTrainer


def examples(kinds):
    """One is longer than ModernBERT's local attention reaches, and one has its answer twice."""
    made = []
    for n, kind in zip((0, 200, 9, 70, 31), kinds, strict=True):
        context = " ".join(f"{word}" for word in range(10, 10 + n // 2)) + " so Mira won, Mira."
        spans = tuple((start, start + 4) for start in (context.index("Mira"), context.rindex("Mira"))[: 1 + (n == 9)])
        made.append(Example(str(n), "Who won?", context, ("Mira",), spans, kind))
    return made


@pytest.fixture(scope="module")
def lively_model(tiny_model, tiny_tokenizer, tmp_path_factory):
    """Two layers with large weights, so that a wrong position or mask shows. ModernBERT's second is a local one."""

    def make(family):
        config = AutoConfig.from_pretrained(tiny_model(family), initializer_range=0.3)
        config.num_hidden_layers = 2
        if family == "modernbert":
            config.layer_types = ["full_attention", "sliding_attention"]
        torch.manual_seed(0)
        AutoModelForQuestionAnswering.from_config(config).save_pretrained(folder := tmp_path_factory.mktemp(family))
        tiny_tokenizer(family).save_pretrained(folder)
        return folder

    made = {}
    return lambda family: made.get(family) or made.setdefault(family, make(family))


def plain_loss(name, model, row, with_types):
    """One unpadded window through the stock model, with the loss written out."""
    inputs = {key: torch.tensor([row[key]]) for key in ["input_ids", "token_type_ids"][: 1 + with_types]}
    output = model(
        **inputs, attention_mask=torch.ones_like(inputs["input_ids"]), output_hidden_states=row["answer_type"] >= 0
    )
    start, end = (output[f"{side}_logits"][0].log_softmax(0) for side in ("start", "end"))
    span = -start[row["start_position"]] - end[row["end_position"]]
    if name == "every_occurrence_loss":
        return -torch.stack([start[i] + end[j] for i, j in np.reshape(row["targets"], (-1, 2))]).logsumexp(0) / 2
    if name == "distillation_loss":
        return -(torch.tensor(row["token_target"]) * torch.stack([start, end], dim=1)).sum() / 2
    if name == "span_loss":
        return span / 2
    has_span = name == "whole_page_loss" or row["answer_type"] == AnswerType.SHORT
    return has_span * span - output["type_logits"][0].log_softmax(0)[row["answer_type"]]


@pytest.mark.parametrize("family", ENCODERS)
@pytest.mark.parametrize(
    "names", [("span_loss", "every_occurrence_loss", "distillation_loss"), ("span_and_type_loss", "whole_page_loss")]
)
def test_packed_rows_have_the_loss_and_gradients_of_plain_windows(lively_model, tmp_path, monkeypatch, family, names):
    for_pages = "whole_page_loss" in names
    checkpoint = load_checkpoint(
        ModelArguments(str(lively_model(family)), dropout=0.0), 256, True, "candidates" if for_pages else None
    )
    asked = QuestionSet("set", examples(list(AnswerType) if for_pages else [None] * 5))
    rows = list(windows_in_memory(asked, Windower(checkpoint.tokenizer, WindowArguments(256, 16))).rows)
    rows = [row | {"token_target": torch.randn(row["length"], 2).softmax(0).tolist()} for row in rows]
    model, collator, shapes = checkpoint.model, checkpoint.collator(every_occurrence=True), []
    embed = torch.nn.Embedding.forward

    @functools.wraps(embed)  # A hook inside the encoder, or a `forward` of the user's, would turn packing off.
    def watched(layer, ids):
        shapes.extend([ids.shape] * (layer is model.get_input_embeddings()))
        return embed(layer, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", watched)
    for name, tokens in zip(names, (0, 400, 0), strict=False):
        expected = torch.stack([plain_loss(name, model, row, collator.with_token_types) for row in rows]).mean()
        gradients = torch.autograd.grad(expected, list(model.parameters()))
        trainer = trainer_of(checkpoint, tmp_path, 256, packing=True, parts=Parts(tokens), loss=getattr(losses, name))
        model.zero_grad()
        shapes.clear()
        torch.testing.assert_close(step(trainer, collator(rows)), expected, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close([weight.grad for weight in model.parameters()], gradients, rtol=1e-3, atol=1e-4)
        assert sum(shape[0] for shape in shapes) < len(rows)


@pytest.mark.parametrize("family", ENCODERS)
def test_packed_rows_hold_in_fp16_with_a_scaled_loss(lively_model, tmp_path, family):
    checkpoint = load_checkpoint(ModelArguments(str(lively_model(family)), dropout=0.0), 256, True, "candidates")
    asked = QuestionSet("set", examples(list(AnswerType)))
    batch = checkpoint.collator()(
        list(windows_in_memory(asked, Windower(checkpoint.tokenizer, WindowArguments(256, 16))).rows)
    )
    found = []
    for half in (False, True):
        model = copy.deepcopy(checkpoint.model).train()
        trainer = trainer_of(checkpoint, tmp_path, 256, model=model, packing=half)
        with torch.autocast("cpu", torch.float16, enabled=half):
            loss = trainer.compute_loss(model, trainer._laid_out(batch))
        (1024 * loss).backward()
        found.append((loss.item(), torch.cat([weight.grad.flatten() for weight in model.parameters()])))
    assert found[1][0] == pytest.approx(found[0][0], rel=0.01)
    assert functional.cosine_similarity(found[0][1], found[1][1], dim=0) > 0.99


def test_rows_hold_each_window_once():
    random = np.random.default_rng(0)
    for count in (1, 2, 7, 32):
        lengths = random.integers(5, 600, size=count).tolist()
        starts, rows = plan_rows(lengths, width := 600)
        slots = np.concatenate([start + np.arange(length) for start, length in zip(starts, lengths, strict=True)])
        assert len(set(slots)) == sum(lengths) and slots.max() < rows * width
        assert (starts // width == (starts + lengths - 1) // width).all()


def test_the_papers_batches_compute_few_spare_tokens(real_data, tokenizer_of):
    windower, data = Windower(tokenizer_of("distilbert"), WindowArguments()), LayoutArguments()
    sets = [data.read(source)[0] for source in data.resolve([str(real_data / "robustqa/indomain_val")])]
    windows = [windows_in_memory(questions, windower) for questions in sets]
    pools = [training_pool(each, 1.0, sum(map(len, windows[:number]))) for number, each in enumerate(windows)]
    lengths = np.array(join_windows(windows)["length"][:])[list(MixtureSampler(pools, np.full(3, 1 / 3), 0))][:3200]
    rows = [plan_rows(batch.tolist(), 384)[1] for batch in lengths.reshape(-1, 16)]
    assert 384 * sum(rows) / lengths.sum() < 1.15 and len(set(rows)) < 10


@pytest.fixture
def training(tiny_model):
    flags = {"model_name_or_path": tiny_model("bert"), "train_file": SAMPLE / "train", "max_steps": 4, "dropout": 0}
    return SMALL | flags | {"max_seq_length": 200, "max_piece_tokens": 0, "packing": True}


@pytest.mark.parametrize(
    "changes",
    [{}, {"packing": "false"}, {"max_piece_tokens": 512, "every_occurrence": True, "gradient_accumulation_steps": 2}],
)
def test_a_step_reads_nothing_back_between_logs(training, tmp_path, monkeypatch, changes):
    """On a GPU, each of these calls would wait for all the work before it."""
    reads, state = [], {"step": 0}

    class Calls(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if getattr(func, "__name__", "") in ("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__"):
                reads.append((state["step"], func.__name__))
            return func(*args, **kwargs or {})

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name = func.__name__.partition(".")[0]
            by_mask = name.startswith("index") and any(
                getattr(i, "dtype", 0) == torch.bool for i in args[1:2] for i in (i if isinstance(i, list) else [])
            )
            if by_mask or name in ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal"):
                reads.append((state["step"], name))
            return func(*args, **kwargs or {})

    class Counter(TrainerCallback):
        def on_step_begin(self, args, trainer_state, control, **_):
            state["step"] = trainer_state.global_step + 1

    def watched(trainer, train=QuestionAnsweringTrainer.train, **options):
        trainer.add_callback(Counter())
        with Calls(), Operations():
            return train(trainer, **options)

    monkeypatch.setattr(QuestionAnsweringTrainer, "train", watched)
    # An epoch of these batches has three steps or more. Its start draws a seed, on the host.
    run(run_multidataset, **training | changes, per_device_train_batch_size=6, logging_steps=4, output_dir=tmp_path)
    assert [read for read in reads if read[0] in (1, 2, 3)] == [] and any(step == 4 for step, _ in reads)


def test_a_packed_run_equals_a_padded_one(training, tmp_path):
    flags = training | {"optim": "sgd", "learning_rate": 0.5, "per_device_train_batch_size": 8}
    run(run_multidataset, **flags | {"packing": "false"}, output_dir=tmp_path / "padded")
    run(run_multidataset, **flags, gradient_checkpointing=True, output_dir=tmp_path / "packed")
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("padded", "packed")))
    assert not list(tmp_path.glob("*/checkpoint-*")) and load(tmp_path / "packed/run.json")["arguments"]["packing"]


def test_a_loss_that_is_wrongly_marked_as_batched_is_refused(monkeypatch):
    def mean(logits, window):
        return logits.start.mean()

    monkeypatch.setattr(losses, "BATCHED", {mean})
    with pytest.raises(InputError, match="a loss for each window"):
        losses.window_losses(mean, losses.WindowLogits(*torch.zeros(2, 3, 5), None), {})


def test_running_out_of_memory_names_the_flags_that_keep_the_batch(training, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="--max_piece_tokens 2048"):
        patch.setattr(QuestionAnsweringTrainer, "training_step", full)
        run(run_multidataset, **training, output_dir=tmp_path)
    run(run_multidataset, **training | {"max_piece_tokens": 2048}, output_dir=tmp_path)
    assert load(tmp_path / "trainer_state.json")["global_step"] == 4


def test_alberts_gelu_is_one_operation_with_the_same_result(lively_model):
    ours = load_checkpoint(ModelArguments(str(lively_model("albert"))), 64, trains=False).model
    stock, ids = AutoModelForQuestionAnswering.from_pretrained(lively_model("albert")), torch.arange(40)[None]
    assert "NewGELU" in str(stock) and "NewGELU" not in str(ours)
    torch.testing.assert_close(ours(ids).start_logits, stock(ids).start_logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
@pytest.mark.parametrize("change", ["hide", "pad", "embed", "join", "lengthen", "hook"])
def test_no_code_of_the_users_can_tell_packed_from_padded(lively_model, tmp_path, family, change):
    checkpoint = load_checkpoint(ModelArguments(str(lively_model(family)), dropout=0.0), 256, True)
    asked = QuestionSet("set", examples([None] * 5))
    rows = list(windows_in_memory(asked, Windower(checkpoint.tokenizer, WindowArguments(256, 16))).rows)
    model, found = checkpoint.model.train(), []
    if change == "hook":  # It mixes all the tokens of a row.
        model.get_input_embeddings().register_forward_hook(lambda _, __, output: output + output.mean(1, keepdim=True))
    for packing in (False, True):
        trainer, batch = trainer_of(checkpoint, tmp_path, 256, packing=packing), checkpoint.collator()(rows)
        batch["attention_mask"][:, 2] = int(change != "hide")
        inputs = {name: column for name, column in trainer._laid_out(batch).items() if name.endswith(("ids", "mask"))}
        if change == "pad":
            inputs["input_ids"][:, 3] = model.config.pad_token_id
        if change == "embed":
            inputs["inputs_embeds"] = 2 * model.get_input_embeddings()(inputs.pop("input_ids"))
        if change == "join":
            inputs = {name: torch.cat([column.flip(0), column]) for name, column in inputs.items()}
        if change == "lengthen":
            inputs["attention_mask"].fill_(1)
        found.append(model(**inputs, output_hidden_states=True).hidden_states)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        stock = model.eval()(**inputs, output_hidden_states=True).hidden_states[-1]
    torch.testing.assert_close(found[1][-1], stock * inputs["attention_mask"][..., None], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", [{}, {"lora_rank": 2}], ids=["whole", "lora"])
def test_compiling_makes_at_most_three_graphs_of_packed_rows(training, tmp_path, monkeypatch, adapter):
    graphs, shapes, compile = [], [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def counted(forward, **options):
        compiled = compile(forward, **options | {"backend": counting, "fullgraph": True})
        return lambda encoder, **inputs: shapes.append(inputs["input_ids"].shape) or compiled(encoder, **inputs)

    torch._dynamo.reset()
    monkeypatch.setattr(torch, "compile", counted)
    flags = {name: value for name, value in training.items() if name not in ("packing", "max_piece_tokens")} | adapter
    flags |= {"train_file": SAMPLE / "domains/train/diaries.jsonl", "max_steps": 50, "global_batch_size": 7}
    flags |= {"do_train": True, "optim": "sgd", "learning_rate": 0.1}
    run(run_expert, **flags, torch_compile=True, output_dir=tmp_path / "compiled")
    assert 1 <= len(graphs) <= 3 and len(shapes) == 50 and len(set(shapes)) > 1
    assert {width for _, width in shapes} == {200} and sum(rows for rows, _ in shapes) < 50 * 6
    run(run_expert, **flags, output_dir=tmp_path / "eager")
    torch.testing.assert_close(*(load_file(*tmp_path.glob(f"{name}/*.safetensors")) for name in ("compiled", "eager")))
