"""The generator's training: StarGAN (Choi et al., arXiv:1912.01865), with one discriminator for all classes."""

from typing import Any

import keras
from keras import ops

from jetwright.arrays import Array
from reco.counterfactual.generator import Generator
from reco.counterfactual.image_reader import ImageReader
from reco.layers.class_scores import compute_cross_entropy
from reco.layers.spec_model import Inputs

# The generator's loss weights. The cycle loss is not sufficient to keep a counterfactual near its source.
CLASS_WEIGHT = 3.0
REALISM_WEIGHT = 0.3
CYCLE_WEIGHT = 0.3
SPARSITY_WEIGHT = 12.0
DISTANCE_WEIGHT = 0.3
HINGE_WEIGHT = 8.0
HINGE_DISTANCE = 0.8  # as a fraction of the distance to the nearest real image
# Without regularisation, the discriminator rejects every change and the generator learns the identity.
ADVERSARIAL_WEIGHT = 0.5
NOISE_STD = 0.2
DROPOUT_RATE = 0.6
CLASS_MARGIN = 3.0  # in log odds, since a classifier's decision boundary differs from the discriminator's
EMPTY_PIXEL_SCALE = 0.1
MAX_ADAPT_PAIRS = 256


class StarGan(keras.Model):
    """For each class, the discriminator returns a class logit and the log odds that the image is generated."""

    def __init__(self, generator: Generator, pairs: Inputs, **kwargs: Any) -> None:
        """`pairs` are raw inputs of the generator. They determine its scaling and the unit of the cycle loss."""
        super().__init__(**kwargs)
        self.generator = generator
        self.seeds = keras.random.SeedGenerator()
        self.discriminator = ImageReader(generator.spec.image, 16, 2 * len(generator.spec.classes), DROPOUT_RATE)
        generator.scale.adapt(pairs["image"])
        images, references = (generator.scale(pairs[name][:MAX_ADAPT_PAIRS]) for name in ("image", "reference"))
        self.discriminator(images)
        self.typical_l1 = max(float(ops.mean(_compute_l1(images, references))), 1e-12)
        self.built = True

    def compute_distance(self, first: Array, second: Array, unit: Array) -> Array:
        """Return the Euclidean distance between the raw values of scaled images, divided by `unit` [images]."""
        difference = self.generator.scale.invert_scaling(first) - self.generator.scale.invert_scaling(second)
        return ops.sqrt(ops.sum((difference / ops.reshape(unit, (-1, 1, 1, 1))) ** 2, axis=(1, 2, 3)) + 1e-6)

    def _compute_empty_mask(self, images: Array) -> Array:
        """Return 1 for a pixel at the median of every channel, decaying to 0 with the distance from it."""
        median = self.generator.scale(ops.reshape(self.generator.scale.centre, (1, 1, 1, -1)))
        return ops.exp(-ops.max(ops.abs(images - median), axis=3, keepdims=True) / EMPTY_PIXEL_SCALE)

    def _add_noise(self, images: Array) -> Array:
        return images + NOISE_STD * keras.random.normal(ops.shape(images), seed=self.seeds)

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the sum of both networks' losses [images]. Neither loss has a gradient for the other's weights.

        `batch` also contains each image's class as `labels`, and its distance to the target class as `nearest`.
        """
        generator = self.generator
        source = batch["labels"]
        target = batch["target"]
        image = generator.scale(batch["image"])
        reference = generator.scale(batch["reference"])
        generated = generator.translate_images(image, generator.encode_style(reference, target), training)
        cycled = generator.translate_images(generated, generator.encode_style(image, source), training)

        noisy_images = self._add_noise(ops.concatenate([image, ops.stop_gradient(generated)]))
        real, fake = ops.split(self.discriminator(noisy_images, training=training), 2)
        adversarial_loss = ops.softplus(_get_fake_logit(real, source)) + ops.softplus(-_get_fake_logit(fake, target))
        discriminator_loss = compute_cross_entropy(ops.split(real, 2, axis=1)[0], source)
        discriminator_loss += ADVERSARIAL_WEIGHT * adversarial_loss

        frozen_weights = [ops.stop_gradient(variable) for variable in self.discriminator.trainable_variables]
        state = self.discriminator.non_trainable_variables
        logits = self.discriminator.stateless_call(frozen_weights, state, self._add_noise(generated))[0]
        generator_loss = REALISM_WEIGHT * ops.softplus(_get_fake_logit(logits, target))
        generator_loss += CLASS_WEIGHT * compute_cross_entropy(ops.split(logits, 2, axis=1)[0], target, CLASS_MARGIN)
        empty_mask = self._compute_empty_mask(image)
        content_loss = CYCLE_WEIGHT * _compute_l1(cycled, image) / self.typical_l1
        content_loss += SPARSITY_WEIGHT * _compute_l1(empty_mask * generated, empty_mask * image)
        distance = self.compute_distance(generated, image, batch["nearest"])
        distance_loss = DISTANCE_WEIGHT * distance**2 + HINGE_WEIGHT * ops.relu(distance - HINGE_DISTANCE)
        return discriminator_loss + generator_loss + content_loss + distance_loss


def _get_fake_logit(discriminator_outputs: Array, classes: Array) -> Array:
    logits = ops.split(discriminator_outputs, 2, axis=1)[1]
    return ops.sum(logits * ops.one_hot(ops.cast(classes, "int32"), logits.shape[1]), axis=1)


def _compute_l1(first: Array, second: Array) -> Array:
    return ops.mean(ops.abs(first - second), axis=(1, 2, 3))
