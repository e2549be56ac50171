"""Class probabilities and losses from logits [events, classes]."""

from keras import ops

from jetwright.arrays import Array


def compute_class_scores(logits: Array) -> Array:
    """Return the probability of the second of two classes [events], or else of each class [events, classes]."""
    scores = ops.softmax(logits)
    return scores[:, 1] if logits.shape[1] == 2 else scores


def compute_cross_entropy(logits: Array, classes: Array, margin: float = 0.0) -> Array:
    """Return the losses [events], with `margin` subtracted from the true class's logit. Class -1 has loss 0."""
    one_hot = ops.one_hot(ops.cast(classes, "int32"), logits.shape[1])
    return -ops.sum(one_hot * ops.log_softmax(logits - margin * one_hot), axis=1)
