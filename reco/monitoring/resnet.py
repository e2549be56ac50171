"""A small residual network."""

import itertools
from typing import Any

import keras
from keras import ops
from keras.layers import Conv2D

from jetwright.arrays import Array


class ResNet(keras.layers.Layer):
    """Images [images, height, width, channels] → the feature maps after the stem and after each stage.

    The stem downsamples by `stride`, and each stage after the first by 2. Blocks are initialised to the identity.
    That replaces batch normalisation, so that no prediction depends on the rest of the batch.
    """

    def __init__(self, stride: int, widths: list[int], blocks_per_stage: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.blocks_per_stage = blocks_per_stage
        block_widths = [width for width in widths for _ in range(blocks_per_stage)]
        self.stem = Conv2D(widths[0], max(stride, 3), stride, "same", activation="relu")
        self.halvings = [Conv2D(width, 3, 2, "same", activation="relu") for width in widths[1:]]
        self.firsts = [Conv2D(width, 3, padding="same", activation="relu") for width in block_widths]
        self.seconds = [Conv2D(width, 3, padding="same", kernel_initializer="zeros") for width in block_widths]

    def call(self, images: Array) -> list[Array]:
        outputs = [self.stem(images)]
        blocks = zip(self.firsts, self.seconds, strict=True)
        for stage, stage_blocks in enumerate(itertools.batched(blocks, self.blocks_per_stage, strict=True)):
            maps = self.halvings[stage - 1](outputs[-1]) if stage else outputs[-1]
            for first, second in stage_blocks:
                maps = ops.relu(maps + second(first(maps)))
            outputs.append(maps)
        return outputs
