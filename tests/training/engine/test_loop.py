import keras
import numpy as np
import pandas as pd
import pytest

from jetwright.errors import RunFailedError
from tests.support.helpers import EXAMPLE
from training import reco
from training.engine.batching import TrainingSet
from training.engine.loop import build_validation_loss, train_model
from training.engine.schedule import Schedule


class BernoulliModel(keras.Model):
    """Learns the probability that the label is 1."""

    def __init__(self, slope=1.0):
        super().__init__()
        self.slope = slope
        self.logit = self.add_weight(shape=(1,), initializer="zeros")
        self.built = True

    def event_losses(self, batch, training):
        return keras.ops.softplus(self.slope * self.logit * (1 - 2 * batch["labels"][:, 0]))

    def get_probability(self):
        return float(keras.ops.sigmoid(self.logit)[0])


def make_training_set(labels, weights=1.0):
    arrays = {"labels": np.float32(labels)[:, None], "weight": np.broadcast_to(np.float32(weights), len(labels))}
    return TrainingSet(arrays, lambda length: 1)


def run_training(model, training_set, validation_set, batch_size, epochs=20, learning_rate=0.05, rule="planned"):
    schedule = Schedule(epochs, batch_size, 20, learning_rate, 0.0, rule)
    return train_model(model, training_set, build_validation_loss(model, validation_set, 3), schedule, 0)


def test_negative_weights_subtract():
    events = make_training_set([1, 1, 1, 1, 0], [1, 1, 1, -1, 1])
    model = BernoulliModel()
    run_training(model, events, events, 5)
    assert model.get_probability() == pytest.approx(2 / 3, abs=0.01)


def test_loss_with_negative_weights_has_a_lower_bound():
    events = make_training_set([1, 1, 0], [1, 1, -1])
    assert min(run_training(BernoulliModel(), events, events, 3, learning_rate=2.0)["validation"]) >= -8


def test_best_weights_are_restored_with_batch_size_one():
    model = BernoulliModel()
    history = run_training(model, make_training_set([1] * 4), make_training_set([1, 1, 1, 0]), 1, learning_rate=0.02)
    assert min(history["validation"]) < history["validation"][-1] - 0.05
    assert model.get_probability() == pytest.approx(0.75, abs=0.04)


def test_constant_validation_loss_fails_the_run():
    events = make_training_set([1, 1])
    with pytest.raises(RunFailedError, match="validation loss never decreased"):
        run_training(BernoulliModel(slope=0.0), events, events, 2, epochs=2)


def test_buckets_truncate_only_padding_and_batches_cover_every_event():
    lengths = np.repeat([4, 5, 6, 9], [300, 200, 3, 2])
    arrays = {"jets": (np.arange(9) < lengths[:, None])[..., None].astype(float), "weight": np.arange(len(lengths))}
    training_set = TrainingSet(arrays, lambda length: length**3)
    buckets = training_set.build_buckets(16, 1000)
    assert [(len(bucket.rows), bucket.length) for bucket in buckets] == [(205, 9), (300, 4)]
    assert sum(batch["jets"].sum() for batch in training_set.iter_ordered_batches(buckets)) == lengths.sum()
    rows = np.concatenate([batch["weight"] for batch in training_set.build_shuffled_dataset(buckets, 0).take(100)])
    assert set(rows) == set(range(len(lengths)))


def test_plateau_rule_stops_before_the_epoch_limit():
    events = make_training_set([1, 1, 1, 0])
    model = BernoulliModel()
    history = run_training(model, events, events, 4, epochs=1000, rule="plateau")
    assert 9 < len(history["validation"]) < 40
    assert model.get_probability() == pytest.approx(0.75, abs=0.01)


def test_step_count_grows_sublinearly_with_the_sample_size():
    small, medium, large = (Schedule.from_sample_size(event_count, 500) for event_count in (3000, 100_000, 3_000_000))
    assert 500 < small.step_count < medium.step_count < large.step_count < 8 * medium.step_count


@pytest.mark.integration
def test_seeded_fit_is_independent_of_row_order_and_zero_weight_events(tmp_path):
    table = pd.read_csv(EXAMPLE, nrows=900)
    weighted = table.assign(weight=(table.index < 700).astype(float)).sample(frac=1, random_state=0)
    probabilities = []
    for index, events in enumerate([table[:700], weighted]):
        reco.fit(events, tmp_path / str(index), epochs=2, max_jets=5, seed=7, network="permutation")
        probabilities.append(reco.apply(table, tmp_path / str(index))["probability"])
    np.testing.assert_array_equal(*probabilities)
