"""Write a model as an ONNX graph that takes any number of windows of any length, in fp32 or int8."""

import contextlib
import io
import logging
import shutil
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from ..data.examples import AnswerType
from ..errors import InputError, first_line
from .batching import MODEL_INPUTS, Batch
from .checkpoints import model_logits

OPSET = 20  # The first with GELU as one operator.


class _Logits(nn.Module):
    """`model_logits` with tensors for arguments and results, as a graph needs them."""

    def __init__(self, model: nn.Module, for_pages: bool) -> None:
        super().__init__()
        self.model, self.for_pages = model, for_pages

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """The span logits, and for pages the type logits."""
        spans, types, _ = model_logits(self.model, inputs | ({"answer_type": None} if self.for_pages else {}))
        return (spans,) if types is None else (spans, types)


def trace(model: nn.Module, batch: Batch) -> onnx.ModelProto:
    """The model's graph, from a batch of two or more windows of unlike length."""
    inputs = {name: torch.as_tensor(batch[name]) for name in MODEL_INPUTS if name in batch}
    for_pages, free = "answer_type" in batch, {0: "windows", 1: "tokens"}
    for library in ("torch.onnx", "torch.fx", "torch.export", "torch._export", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        # Where torch fails, it also prints all of the graph that it has so far.
        with (
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            program: Any = torch.onnx.export(
                _Logits(model, for_pages).eval(),
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=["span_logits", "type_logits"][: 1 + for_pages],
                dynamic_shapes={"inputs": dict.fromkeys(inputs, free)},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot export a {type(model).__name__} to ONNX: {cause}") from None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return graph


def save_graph(graph: onnx.ModelProto, path: Path, precision: str) -> None:
    """Write the graph, and beside it the weights, which ONNX Runtime then maps and need not copy."""
    weights = path.with_name(f"{path.name}.data")
    weights.unlink(missing_ok=True)  # onnx would append to it.
    path = path.resolve()
    with contextlib.chdir(path.parent):  # onnx refuses a name that a file of the working directory has.
        if precision == "int8":
            _save_in_int8(graph, path)
        else:
            onnx.save(graph, path, save_as_external_data=True, location=weights.name)
    if weights.exists():
        shutil.copymode(path, weights)  # onnx lets only the owner read it, and a server is often another user.


def _save_in_int8(graph: onnx.ModelProto, path: Path) -> None:
    """Quantise the encoder's matrix products. The heads are narrow, and stay exact."""
    shapes = {weight.name: weight.dims for weight in graph.graph.initializer}
    products = [node for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in shapes]
    del graph.graph.value_info[:]  # The quantiser infers the shapes again, and refuses those that torch noted.
    # It logs advice that does not apply, and would for that set up the root logger if this had no handler.
    logging.getLogger().addHandler(silence := logging.NullHandler())
    try:
        quantize_dynamic(
            graph,
            path,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=[node.name for node in products if min(shapes[node.input[1]]) > len(AnswerType)],
            per_channel=True,
            reduce_range=True,  # Weights of 7 bits, since 8 overflow on a CPU without VNNI, and a bundle travels.
            use_external_data_format=True,
        )
    finally:
        logging.getLogger().removeHandler(silence)
