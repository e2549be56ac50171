"""The serving model: from an image and a reference image of the target class to the counterfactual."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.counterfactual.image_reader import ImageReader
from reco.counterfactual.spec import GeneratorSpec
from reco.counterfactual.unet import StyledUNet
from reco.counterfactual.unit_scaling import UnitScaling
from reco.layers.spec_model import Inputs, SpecModel

SHARPNESS = 15.0


@keras.saving.register_keras_serializable(package="jetwright")
class Generator(SpecModel):
    """Accepts raw `image` and `reference` [images, height, width, channels], and the reference's class as `target`.

    Returns `counterfactual`, with the shape of `image`, and the reference's `style` [images, style].
    """

    spec_type = GeneratorSpec
    spec: GeneratorSpec

    def __init__(self, spec: GeneratorSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.scale = UnitScaling()
        self.encoder = ImageReader(spec.image, 8, spec.style)
        self.class_styles = keras.layers.Dense(spec.style, use_bias=False)
        self.unet = StyledUNet(spec.image)

    def encode_style(self, scaled_images: Array, classes: Array) -> Array:
        """The style includes a class embedding, since an image does not determine its class where classes overlap."""
        one_hot = ops.one_hot(ops.cast(classes, "int32"), len(self.spec.classes))
        return ops.tanh(self.encoder(scaled_images)) + self.class_styles(one_hot)

    def translate_images(self, scaled_images: Array, style: Array, training: bool = False) -> Array:
        translated = scaled_images + self.unet(scaled_images, style)
        clipped = ops.clip(translated, 0.0, 1.0)  # so that an empty pixel can be exactly 0
        if not training:
            return clipped
        # A straight-through estimator with a smooth clip, since an empty pixel would otherwise get no gradient.
        smooth = (ops.softplus(SHARPNESS * translated) - ops.softplus(SHARPNESS * (translated - 1))) / SHARPNESS
        return smooth + ops.stop_gradient(clipped - smooth)

    def call(self, inputs: Inputs) -> dict[str, Array]:
        style = self.encode_style(self.scale(inputs["reference"]), inputs["target"])
        translated = self.translate_images(self.scale(inputs["image"]), style)
        return {"counterfactual": self.scale.invert_scaling(translated), "style": style}
