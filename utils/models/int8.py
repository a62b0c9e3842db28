"""--precision int8: the encoder's matrix products in whole numbers, on oneDNN's kernels. For inference on a CPU."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from .families import call_model
from .hardware import cpu_has

# An encoder's few huge channels are the same for every text, so one passage finds them. A fixed one keeps the
# logits independent of the user's other questions.
PROBE = (
    "Who repaired the clock in 1923?",
    "The town's old clock stopped during a storm in March 1923, and nobody could start it again. After six weeks, "
    "Mira Olsen (a 40-year-old smith from Bergen) climbed the tower, replaced two wheels and asked for $15. "
    '"It was not hard," she said.',
)


class EvenedLinear(nn.Module):
    """A linear layer with its input's channels evened out so that they round well."""

    def __init__(self, linear: nn.Linear, typical: Tensor) -> None:
        """`typical` holds some inputs, as (tokens, channels)."""
        super().__init__()
        weight = linear.weight.detach()
        # Centre each channel, and move half of its size into the weights, so that none takes up the whole range.
        centre = typical.median(dim=0).values
        spread = (typical - centre).square().mean(dim=0).sqrt()
        size = (spread.clamp(min=max(spread.median().item(), 1e-6)) / weight.norm(dim=0).clamp(min=1e-6)).sqrt()
        self.gain, self.offset = 1 / size, -centre / size
        self.bias = weight @ centre + (0 if linear.bias is None else linear.bias.detach())
        self.columns = (weight * size).T.contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        """The layer's output, still exact."""
        return (inputs * self.gain + self.offset) @ self.columns + self.bias


class Int8Linear(nn.Module):
    """A linear layer with a scale for each row of weights, and a range for each token of its input.

    torch's own dynamic quantisation takes one range for the whole batch. That is far coarser, and makes a
    window's logits depend on its neighbours and their padding.
    """

    def __init__(self, linear: nn.Linear, typical: Tensor) -> None:
        """`typical` holds some inputs, as (tokens, channels)."""
        super().__init__()
        evened = EvenedLinear(linear, typical)
        self.gain, self.offset, weight, bias = evened.gain, evened.offset, evened.columns.T.contiguous(), evened.bias

        # Without VNNI, two products are added in 16 bits, which hold 2 * 255 * 63 but not 2 * 255 * 127.
        top = 127 if cpu_has("avx512_vnni") else 63
        self.scales = weight.abs().amax(dim=1).clamp(min=1e-12) / top
        whole = (weight / self.scales[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.shifts = torch.stack([whole.sum(dim=1) * self.scales, bias])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"packed": self.packed.to_dense().T.contiguous()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"packed": torch.ops.onednn.qlinear_prepack(state["packed"], None)})

    def forward(self, inputs: Tensor) -> Tensor:
        """The layer's output, as floats."""
        # A token is low + step * q, with q from 0 to 255. So its output is step * (q W) + low * sum(W) + bias.
        tokens = torch.addcmul(self.offset, inputs.reshape(-1, inputs.shape[-1]), self.gain)
        low = tokens.amin(dim=1, keepdim=True)
        step = (tokens.amax(dim=1, keepdim=True) - low).clamp(min=1e-6) / 255
        whole = tokens.sub_(low - step / 2).mul_(1 / step).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, 0, self.packed, self.scales, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs = product.mul_(step).addmm_(torch.cat([low, torch.ones_like(low)], dim=1), self.shifts)
        return outputs.view(*inputs.shape[:-1], -1)


@torch.no_grad()
def quantize(model: Any, probe: dict[str, Tensor], kind: type[Int8Linear | EvenedLinear] = Int8Linear) -> None:
    """Replace the encoder's linear layers, given the model's inputs for PROBE. The heads are tiny, and stay exact."""
    encoder = model.base_model.eval()
    layers = {layer: name for name, layer in encoder.named_modules() if type(layer) is nn.Linear}
    seen: dict[Any, list[Tensor]] = defaultdict(list)
    hooks = [
        layer.register_forward_pre_hook(lambda called, inputs: seen[called].append(inputs[0].flatten(end_dim=-2)))
        for layer in layers
    ]
    call_model(encoder, probe)
    for hook in hooks:
        hook.remove()
    for layer, inputs in seen.items():
        encoder.set_submodule(layers[layer], kind(layer, torch.cat(inputs)))
