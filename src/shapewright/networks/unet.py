"""The U-Net topology shared by the networks of both papers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shapewright.networks.blocks import Downsample, Upsample


class Level(NamedTuple):
    """The blocks at one resolution."""

    width: int
    block_count: int
    kernel_size: int


BlockFactory = Callable[[int, Level, bool], nn.Module]  # (in_channels, level, allow_attention) -> block


class UNet(nn.Module):
    """An encoder and a decoder over `levels`, finest first, with a skip connection from every encoder layer.

    `extra_widths` has the channel counts of extra input volumes, one for each of the decoder's last blocks.
    """

    def __init__(self, levels: Sequence[Level], create_block: BlockFactory, extra_widths: Sequence[int] = ()) -> None:
        super().__init__()
        self.encoder = nn.ModuleList()
        skip_widths = [levels[0].width]
        for depth, level in enumerate(levels):
            if depth:
                width = level.width if level.kernel_size == 1 else skip_widths[-1]
                self.encoder.append(Downsample(skip_widths[-1], width, level.kernel_size))
                skip_widths.append(width)
            for _ in range(level.block_count):
                self.encoder.append(create_block(skip_widths[-1], level, True))
                skip_widths.append(level.width)
        width = levels[-1].width
        self.middle = nn.ModuleList(
            [create_block(skip_widths[-1], levels[-1], True), create_block(width, levels[-1], False)]
        )
        self.decoder = nn.ModuleList()
        for depth, level in reversed(list(enumerate(levels))):
            for _ in range(level.block_count + 1):
                extra_width = extra_widths[-len(skip_widths)] if len(skip_widths) <= len(extra_widths) else 0
                self.decoder.append(create_block(width + skip_widths.pop() + extra_width, level, True))
                width = level.width
            if depth:
                width = levels[depth - 1].width if level.kernel_size == 1 else level.width
                self.decoder.append(Upsample(level.width, width, level.kernel_size))

    def forward(self, volume: Tensor, *conditions: Any, extra_inputs: Sequence[Tensor] = ()) -> Tensor:
        """Pass `conditions` to every block, and concatenate `extra_inputs` to the inputs of the last ones."""
        skips = [volume]
        for layer in self.encoder:
            skips.append(layer(skips[-1]) if isinstance(layer, Downsample) else layer(skips[-1], *conditions))
        hidden = skips[-1]
        for layer in self.middle:
            hidden = layer(hidden, *conditions)
        for layer in self.decoder:
            if isinstance(layer, Upsample):
                hidden = layer(hidden)
                continue
            extra_input = [extra_inputs[-len(skips)]] if len(skips) <= len(extra_inputs) else []
            hidden = layer(torch.cat([hidden, skips.pop(), *extra_input], dim=1), *conditions)
        return hidden
