"""The base class of the classifiers."""

from typing import Any

from keras import ops

from jetwright.arrays import Array, ArrayDict
from reco.classification.spec import ClassifierSpec
from reco.layers.class_scores import compute_class_scores, compute_cross_entropy
from reco.layers.hardest_objects import build_sorting_layers, sort_collections
from reco.layers.spec_model import Inputs, SpecModel
from reco.spec import InputSpec


class Classifier(SpecModel):
    """Accepts raw values. Returns `score`: the signal probability [events], or each class's [events, classes]."""

    spec_type = ClassifierSpec
    spec: ClassifierSpec
    max_batch_size = 256

    def __init__(self, spec: ClassifierSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.hardest = build_sorting_layers(spec, self.min_jets)

    @property
    def call_spec(self) -> InputSpec:
        return self.spec.graph_spec

    def adapt(self, inputs: ArrayDict) -> None:
        """Fit the input scaling to the training events."""
        raise NotImplementedError

    def logits(self, inputs: Inputs, training: bool) -> Array:
        """Return [events, classes]. The collections of `inputs` are sorted and zero-padded."""
        raise NotImplementedError

    def training_cost(self, jets: int) -> float:
        """Estimate the cost of one event, in units of an assignment network's candidates."""
        return 10.0

    def call(self, inputs: Inputs) -> dict[str, Array]:
        if self.hardest:
            inputs = sort_collections(self.hardest, self.spec.apply_selection(ops, inputs))[0]
        return {"score": compute_class_scores(self.logits(self.spec.preprocess_inputs(ops, inputs), training=False))}

    def event_losses(self, batch: Inputs, training: bool = False) -> Array:
        """Return the cross-entropy [events]. `batch` contains the network's inputs, and class indices as `labels`."""
        logits = self.logits({name: batch[name] for name in self.spec.get_input_shapes()}, training)
        return compute_cross_entropy(logits, batch["labels"])
