"""Fit the density ratio of data to a reference as 1 plus a sum of Gaussian bumps, by Fisher scoring."""

import dataclasses
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

INPUT_COST = 2.0  # in log likelihood; an uninformative input gains 1 on average
CORRELATION_COST = 1.5  # for each product of two inputs; an uninformative one gains 0.5 on average
PRIOR_WIDTH = 3.0  # of the offset, slopes and curvatures, in a bump's standardised coordinates
CORRELATED_PRIOR_WIDTH = 10.0  # a diagonal ridge can be much narrower than the box that seeded it
LOG_EXCESS_RANGE = (-25.0, 20.0)  # prevents float32 overflow and subnormal numbers
MAX_STEPS = 15
STEP_SIZES = (1.0, 0.5, 0.2, 0.05, 0.01)
TOLERANCE = 0.03  # in log likelihood
CURVATURE_TOLERANCE = 1e-3
CONSTRAINT_STIFFNESS = 1e7  # of the quadratic penalty that holds a curvature at 0
MAX_CONSTRAINT_ROUNDS = 4


class Bump(NamedTuple):
    """The excess over the reference is exp(offset + linear · x - x · curvature · x / 2)."""

    offset: float
    linear: np.ndarray
    curvature: np.ndarray  # [inputs, inputs]


class Sample(NamedTuple):
    """Data events, followed by reference events. The weights of both are in units of data events."""

    inputs: np.ndarray  # [inputs, events]
    weights: np.ndarray
    data_count: int
    reference_variance: float  # per expected event

    @property
    def is_data(self) -> np.ndarray:
        return np.arange(len(self.weights)) < self.data_count

    def select_rows(self, rows: np.ndarray, scale: np.ndarray | float = 1.0) -> Sample:
        """Return the events at the ascending indices `rows`, with their weights multiplied by `scale`."""
        data_count = int(np.searchsorted(rows, self.data_count))
        return Sample(self.inputs.take(rows, axis=1), self.weights[rows] * scale, data_count, self.reference_variance)


@dataclasses.dataclass(frozen=True)
class Component:
    """A bump during a fit. Its log excess is z · coefficients · z, with z = [1, (x - centre) / width].

    The matrices are upper triangular, [1 + inputs, 1 + inputs]. Coefficients outside the mask `is_free` are 0.
    """

    centre: np.ndarray
    width: np.ndarray
    coefficients: np.ndarray
    prior_mean: np.ndarray
    is_free: np.ndarray

    @classmethod
    def from_gaussian(cls, centre: np.ndarray, width: np.ndarray, is_used: np.ndarray) -> Self:
        """Start from an uncorrelated Gaussian in the inputs of the mask `is_used`."""
        coefficients = np.diag(np.r_[-1.0, -0.5 * is_used])
        is_free = coefficients != 0
        is_free[0, 1:] = is_used
        return cls(centre.astype("float32"), width.astype("float32"), coefficients, coefficients, is_free)

    @property
    def is_used(self) -> np.ndarray:
        return self.is_free[0, 1:]

    @property
    def correlation_count(self) -> int:
        return int(np.count_nonzero(self.is_free) - 1 - 2 * np.count_nonzero(self.is_used))

    @property
    def cost(self) -> float:
        """The gain that the free coefficients must exceed, including the trials factor of the choice of inputs."""
        used_count = int(self.is_used.sum())
        trials_factor = math.comb(len(self.is_used), used_count)
        return INPUT_COST * used_count + math.log(trials_factor) + CORRELATION_COST * self.correlation_count

    @property
    def prior_width(self) -> np.ndarray:
        """The prior's width for each free coefficient. A diagonal coefficient is half of a curvature."""
        rows, columns = np.nonzero(self.is_free)
        width = np.where((rows > 0) & (self.correlation_count > 0), CORRELATED_PRIOR_WIDTH, PRIOR_WIDTH)
        return np.where((rows == columns) & (rows > 0), width / 2, width)

    def add_input(self, column: int) -> Self:
        is_free = self.is_free.copy()
        is_free[[0, 1 + column], 1 + column] = True
        return dataclasses.replace(self, is_free=is_free)

    def add_correlations(self) -> Self:
        return dataclasses.replace(self, is_free=np.triu(np.outer(self.is_free[0], self.is_free[0])))

    def replace_values(self, values: np.ndarray) -> Self:
        """Return a copy whose free coefficients are `values`."""
        coefficients = np.zeros(self.is_free.shape)
        coefficients[self.is_free] = values
        return dataclasses.replace(self, coefficients=coefficients)

    def build_design(self, inputs: np.ndarray) -> np.ndarray:
        """Return the monomial of each free coefficient, [coefficients, events], for `inputs` [inputs, events]."""
        factors = {0: np.ones(inputs.shape[1], "float32")}
        for column in np.flatnonzero(self.is_used).tolist():
            factors[1 + column] = (inputs[column] - self.centre[column]) / self.width[column]
        return np.array([factors[row] * factors[column] for row, column in np.argwhere(self.is_free).tolist()])

    def compute_excess(self, inputs: np.ndarray) -> np.ndarray:
        return _compute_excess(self.coefficients[self.is_free], self.build_design(inputs))

    def find_violated_constraints(self, values: np.ndarray) -> np.ndarray:
        """For each direction in which `values` give a negative curvature, return that curvature's linear form."""
        quadratic = self.replace_values(values).coefficients[1:, 1:]
        eigenvalues, eigenvectors = np.linalg.eigh(quadratic + quadratic.T)
        directions = np.vstack([np.zeros(len(quadratic)), eigenvectors])[:, eigenvalues > CURVATURE_TOLERANCE]
        rows, columns = np.nonzero(self.is_free)
        return np.transpose(directions[rows] * directions[columns])

    def clip_curvature(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, changed so that the curvature is not negative in any direction."""
        coefficients = self.replace_values(values).coefficients
        eigenvalues, eigenvectors = np.linalg.eigh(coefficients[1:, 1:] + coefficients[1:, 1:].T)
        form = eigenvectors * np.minimum(eigenvalues, 0) @ eigenvectors.T
        coefficients[1:, 1:] = form - np.diag(form.diagonal() / 2)
        return np.asarray(coefficients[self.is_free])

    def to_bump(self, log_weight: float = 0.0) -> Bump:
        """Return the bump in the original coordinates, with `log_weight` added to its log excess."""
        transform = np.diag(np.r_[1, 1 / self.width.astype("float64")])
        transform[1:, 0] = -self.centre * transform.diagonal()[1:]
        form = transform.T @ (self.coefficients + self.coefficients.T) @ transform
        return Bump(form[0, 0] / 2 + log_weight, form[0, 1:], -form[1:, 1:])


class Fit(NamedTuple):
    components: list[Component]
    gain: float  # in log likelihood, minus the prior's penalty and the components' cost
    excesses: np.ndarray  # [components, events]
    residuals: np.ndarray  # [events]: the derivative of the gain by the total excess


def _compute_event_gains(excess: np.ndarray, data_count: int, odds: float) -> np.ndarray:
    """Return each event's log likelihood per unit weight, minus that without `excess`. The data come first."""
    gains = -np.log(1 + excess / (1 + odds))
    gains[:data_count] += np.log(1 + excess[:data_count])
    return np.asarray(gains)


def _compute_excess(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp((values.astype("float32") @ design).clip(*LOG_EXCESS_RANGE)))


class _Objective:
    """The data-versus-reference log likelihood, as a function of the free coefficients of all `components`."""

    def __init__(self, components: Sequence[Component], sample: Sample) -> None:
        self.components = components
        self.odds = 1 / sample.reference_variance
        self.data_count = sample.data_count
        self.weights = sample.weights.astype("float32")
        self.weights[sample.data_count :] *= self.odds
        self.designs = [component.build_design(sample.inputs) for component in components]
        stops = np.cumsum([len(design) for design in self.designs])
        self.slices = [slice(stop - len(design), stop) for stop, design in zip(stops, self.designs, strict=True)]
        self.prior_mean = np.concatenate([component.prior_mean[component.is_free] for component in components])
        self.prior_precision = np.concatenate([component.prior_width for component in components]) ** -2.0
        self.cost = sum(component.cost for component in components)

    def evaluate(self, values: np.ndarray) -> Fit:
        blocks = [values[block] for block in self.slices]
        excesses = np.array(list(map(_compute_excess, blocks, self.designs, strict=True)))
        excess = excesses.sum(axis=0)
        residuals = -self.weights / (1 + self.odds + excess)
        residuals[: self.data_count] += self.weights[: self.data_count] / (1 + excess[: self.data_count])
        log_likelihood = self.weights @ _compute_event_gains(excess, self.data_count, self.odds)
        penalty = self.prior_precision @ (values - self.prior_mean) ** 2 / 2 + self.cost
        components = list(map(Component.replace_values, self.components, blocks, strict=True))
        return Fit(components, float(log_likelihood - penalty), excesses, residuals)

    def compute_step(self, values: np.ndarray, fit: Fit) -> np.ndarray:
        """Return the Fisher scoring step from `values`, constrained so that no curvature becomes negative."""
        data_ratio = 1 + fit.excesses.sum(axis=0)
        root_information = np.sqrt(np.abs(self.weights) * self.odds / data_ratio) / (self.odds + data_ratio)
        jacobian = np.empty((len(values), len(data_ratio)), "float32")
        gradient = self.prior_precision * (self.prior_mean - values)
        for block, design, excess in zip(self.slices, self.designs, fit.excesses, strict=True):
            gradient[block] += design @ (excess * fit.residuals)
            # The lower limit prevents subnormal products.
            np.multiply(design, np.maximum(excess * root_information, 1e-10), out=jacobian[block])
        hessian = jacobian @ jacobian.T + np.diag(self.prior_precision)
        for _ in range(MAX_CONSTRAINT_ROUNDS):
            step = np.linalg.solve(hessian, gradient)
            blocks = [(values + step)[block] for block in self.slices]
            constraints = list(map(Component.find_violated_constraints, self.components, blocks, strict=True))
            if not any(map(len, constraints)):
                return np.asarray(step)
            penalty = CONSTRAINT_STIFFNESS * block_diag(*(forms.T @ forms for forms in constraints))
            hessian += penalty
            gradient -= penalty @ values
        clipped = list(map(Component.clip_curvature, self.components, blocks, strict=True))
        return np.asarray(np.concatenate(clipped) - values)


def fit_components(components: Sequence[Component], sample: Sample, max_steps: int = MAX_STEPS) -> Fit:
    """Fit `components` jointly to `sample`, starting from their coefficients."""
    objective = _Objective(components, sample)
    values = np.concatenate([component.coefficients[component.is_free] for component in components])
    fit = objective.evaluate(values)
    for _ in range(max_steps):
        step = objective.compute_step(values, fit)
        previous_gain = fit.gain
        for step_size in STEP_SIZES:
            if (trial := objective.evaluate(values + step_size * step)).gain > fit.gain:
                values = values + step_size * step
                fit = trial
                break
        if fit.gain < previous_gain + TOLERANCE:
            break
    return fit


def compute_resampled_gain(fit: Fit, sample: Sample, resample: Sample) -> float:
    """Return the gain of `fit` to `sample` on `resample`, which differs only in the data's weights."""
    excess = fit.excesses[:, : sample.data_count].sum(axis=0)
    event_gains = _compute_event_gains(excess, sample.data_count, 1 / sample.reference_variance)
    return fit.gain + float((resample.weights - sample.weights)[: sample.data_count] @ event_gains)


def _refit_with(fit: Fit, index: int, component: Component, sample: Sample) -> Fit:
    """Replace component `index` of `fit` by `component`, and refit all components."""
    return fit_components([*fit.components[:index], component, *fit.components[index + 1 :]], sample)


def add_inputs(fit: Fit, index: int, sample: Sample) -> list[Fit]:
    """Add inputs to component `index` while the gain increases. Returns `fit` and every trial, even a rejected one."""
    fits = [fit]
    while not (component := fit.components[index]).is_used.all():
        gradient = fit.excesses[index] * fit.residuals
        scores = (sample.inputs @ gradient) ** 2 + ((sample.inputs**2 - 1) @ gradient) ** 2 / 2
        column = int(np.argmax(np.where(component.is_used, -1, scores)))
        fits.append(_refit_with(fit, index, component.add_input(column), sample))
        if fits[-1].gain <= fit.gain:
            break
        fit = fits[-1]
    return fits


def extend_component(fit: Fit, index: int, sample: Sample) -> Fit:
    """Add inputs, and then correlations, to component `index` of `fit` if they increase the gain."""
    fit = max(add_inputs(fit, index, sample), key=attrgetter("gain"))
    correlated = fit.components[index].add_correlations()
    if correlated.correlation_count == fit.components[index].correlation_count:
        return fit
    return max(fit, _refit_with(fit, index, correlated, sample), key=attrgetter("gain"))
