"""The interface through which a denoising network receives its condition, and classifier-free guidance.

The loss and the samplers see only a `Denoiser`, so they do not depend on the kind of condition. Networks implement
`ConditionalDenoiser` structurally, without importing this module.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import functional as F

# (noisy samples, noise input) -> prediction. The noise input has shape (batch,); see `get_noise_input`.
Denoiser = Callable[[Tensor, Tensor], Tensor]

# A tensor or a named tuple of tensors, with one row per sample.
ConditionT = TypeVar("ConditionT", bound=Tensor | tuple[Tensor, ...], contravariant=True)


class ConditionalDenoiser(Protocol[ConditionT]):
    """A denoising network that takes a condition: tokens, labels, a partial grid, points or a coarse grid."""

    def bind_condition(self, condition: ConditionT, /) -> Denoiser:
        """Return the denoiser for `condition`. Work that does not depend on the timestep can be done here, once."""


def append_null_rows(rows: Tensor, null_row: Tensor) -> Tensor:
    """Return `rows` followed by as many copies of `null_row`, a batch of one.

    Axis 1 is padded to the longer of the two with zeros (False in a mask), because sequences differ in length.
    """
    batches = [rows, null_row.expand(len(rows), *null_row.shape[1:])]
    if rows.ndim > 1:
        length = max(batch.shape[1] for batch in batches)
        batches = [F.pad(batch, [0, 0] * (rows.ndim - 2) + [0, length - batch.shape[1]]) for batch in batches]
    return torch.cat(batches)


def bind_guided_condition(
    network: ConditionalDenoiser[ConditionT], condition: ConditionT, null_condition: ConditionT, scale: float
) -> Denoiser:
    """Bind `condition` with classifier-free guidance (Diffusion-SDF, Eq. 6). `null_condition` is a batch of one.

    Guidance is linear, so it holds for either prediction target. The conditional and unconditional predictions come
    from one forward pass on a doubled batch, which is cheaper than two. `scale=1` needs only the conditional one.
    """
    if scale == 1:
        return network.bind_condition(condition)
    doubled_condition: Any
    if isinstance(condition, Tensor):
        doubled_condition = append_null_rows(condition, cast(Tensor, null_condition))
    else:
        doubled_condition = type(condition)(*map(append_null_rows, condition, null_condition))
    denoiser = network.bind_condition(doubled_condition)

    def predict_guided(noisy: Tensor, noise_input: Tensor) -> Tensor:
        predictions = denoiser(torch.cat([noisy, noisy]), torch.cat([noise_input, noise_input]))
        conditional, unconditional = predictions.chunk(2)
        return torch.lerp(unconditional, conditional, scale)

    return predict_guided
