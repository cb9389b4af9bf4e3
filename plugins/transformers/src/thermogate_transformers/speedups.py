"""Changes to how a loaded model computes, which leave its answers as they were."""

import functools
from typing import Any

import torch

from thermogate import release_freed_memory


def encode_tiles_in_turn(vision_model: Any) -> None:
    """On a CPU, a batch of tiles is no faster than one by one, and needs far more memory."""
    forward = vision_model.forward

    def in_turn(pixel_values: Any, patch_attention_mask: Any, **options: Any) -> Any:
        outputs = []
        for tile, mask in zip(pixel_values.split(1), patch_attention_mask.split(1), strict=True):
            outputs.append(forward(pixel_values=tile, patch_attention_mask=mask, **options))
            release_freed_memory()  # Or the heap fragments, and the peak differs from call to call.
        states = torch.cat([output.last_hidden_state for output in outputs])
        return type(outputs[0])(last_hidden_state=states)

    vision_model.forward = in_turn


def decode_on_every_core(model: Any) -> None:
    """MKL multiplies a matrix by one float32 vector on a single core, but spreads out a batch."""
    threads = torch.get_num_threads()
    if threads > 1 and model.dtype is torch.float32 and torch.backends.mkl.is_available():
        for layer in model.modules():
            is_plain = type(layer) is torch.nn.Linear and layer.bias is None
            if is_plain and layer.out_features % threads == 0:
                slices = layer.weight.detach().unflatten(0, (threads, -1)).mT
                layer.forward = functools.partial(_linear_in_slices, layer.weight, slices)


def _linear_in_slices(weight: Any, slices: Any, inputs: Any) -> Any:
    if inputs.shape[:-1] != (1, 1):
        return torch.nn.functional.linear(inputs, weight)
    return torch.bmm(inputs.expand(len(slices), 1, -1), slices).view(1, 1, -1)
