"""The epoch count, batch size and learning rate, as functions of the training set's size."""

import math
from dataclasses import dataclass
from typing import Literal, Self

MIN_STEP_COUNT = 1200
MAX_EPOCHS = 1000
MAX_BATCH_COST = 600_000  # in candidates; limits a step's memory to about 1 GB
WARM_UP_FRACTION = 0.05  # of the steps
FINAL_RATE_FRACTION = 0.002  # of the peak learning rate
MAX_PLATEAUS = 3
PLATEAU_RATE_FACTOR = 0.25
PLATEAU_WARM_UP_STEPS = 100
PLATEAU_EPOCH_COUNT = 3  # a plateau is this many epochs without a new minimum of the validation loss

# "planned": stop after a cosine decay. "early": also stop at the first plateau, for networks that can overfit.
# "plateau": reduce the learning rate at each plateau, and stop after `MAX_PLATEAUS`.
type StoppingRule = Literal["planned", "early", "plateau"]


def limit_batch_size(batch_size: int, event_cost: float) -> int:
    return max(1, min(batch_size, int(MAX_BATCH_COST / event_cost)))


@dataclass(frozen=True)
class Schedule:
    epochs: int  # an upper limit
    batch_size: int
    steps_per_epoch: int
    learning_rate: float
    weight_decay: float
    stopping_rule: StoppingRule = "planned"
    average_weights: bool = False  # the other stopping rules always average

    @property
    def step_count(self) -> int:
        return self.epochs * self.steps_per_epoch

    def compute_learning_rate(self, step: int, plateau_count: int = 0) -> float:
        """Apply a linear warm-up, then a cosine decay or a reduction at each plateau."""
        if self.stopping_rule == "plateau":
            return self.learning_rate * min(1, step / PLATEAU_WARM_UP_STEPS) * PLATEAU_RATE_FACTOR**plateau_count
        warm_up_steps = int(WARM_UP_FRACTION * self.step_count)
        if step < warm_up_steps:
            return self.learning_rate * step / warm_up_steps
        cosine = (1 + math.cos(math.pi * (step - warm_up_steps) / (self.step_count - warm_up_steps))) / 2
        return self.learning_rate * (FINAL_RATE_FRACTION + (1 - FINAL_RATE_FRACTION) * cosine)

    def count_plateaus(self, validation_losses: list[float]) -> int:
        plateau_count = 0
        stalled_epochs = 0
        min_loss = math.inf
        for loss in validation_losses:
            stalled_epochs = 0 if loss < min_loss - 1e-4 * abs(loss) else stalled_epochs + 1
            min_loss = min(min_loss, loss)
            if stalled_epochs == PLATEAU_EPOCH_COUNT:
                plateau_count += 1
                stalled_epochs = 0
        return plateau_count

    def should_stop(self, plateau_count: int) -> bool:
        return plateau_count >= {"planned": math.inf, "early": 1, "plateau": MAX_PLATEAUS}[self.stopping_rule]

    def compute_averaging_rate(self, step: int) -> float:
        """Return the coefficient of this step's weights in the moving average that is validated and saved.

        Training that may stop at a high learning rate averages over about an epoch, to remove the gradient noise.
        """
        if self.stopping_rule == "planned" and not self.average_weights:
            return 1.0
        return 1 / max(1, min(self.steps_per_epoch, step / 4))

    @classmethod
    def from_sample_size(
        cls,
        event_count: int,
        event_cost: float,
        epochs: int | None = None,
        batch_size: int | None = None,
        *,
        max_batch_size: int = 256,
        stopping_rule: StoppingRule = "planned",
    ) -> Self:
        """Above 100,000 events, the cost grows as the square root of `event_count`. `epochs` disables early stops."""
        default_size = 64 if event_count < 10_000 else 128
        if event_count >= 50_000:
            default_size = 256 << int(math.log(event_count / 50_000, 4))
        batch_size = min(event_count, limit_batch_size(batch_size or min(default_size, max_batch_size), event_cost))
        steps_per_epoch = math.ceil(event_count / batch_size)
        if epochs:
            stopping_rule = "planned"
        elif stopping_rule == "plateau":
            epochs = MAX_EPOCHS
        else:
            scaled_epochs = min(30, round(30 * math.sqrt(100_000 / event_count)))
            epochs = max(2, scaled_epochs, min(100, MIN_STEP_COUNT // steps_per_epoch))
        learning_rate = 6e-3 * math.sqrt(min(batch_size, 256) / 256)
        # A small sample needs more regularisation. Above about 0.5, the weights cannot grow large enough.
        weight_decay = min(0.4, 0.11 * (100_000 / event_count) ** 0.6)
        return cls(epochs, batch_size, steps_per_epoch, learning_rate, weight_decay, stopping_rule)
