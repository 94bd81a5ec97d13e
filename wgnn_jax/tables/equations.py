"""Columns that others determine: exact sums such as a total, and near copies in another unit."""

import dataclasses

import numpy as np

from wgnn_jax.tables.blocks import some_rows
from wgnn_jax.tables.gaussian import Gaussian, fit_gaussian, is_wide
from wgnn_jax.tables.randomness import Key

# An equation holds if what it leaves is less than this share of each of its terms' spread.
_NEAR = 0.03
# A column is tried if the Gaussian leaves less than this share of its variance, with the others
# whose standardised coefficients are above the second.
_CANDIDATE, _LEAST_COEFFICIENT = 0.1, 0.03
# An equation is tested on rows that have all its cells. It needs this many beyond its terms.
_SPARE_ROWS, _MOST_ROWS, _MOST_TERMS = 12, 5000, 30


@dataclasses.dataclass(frozen=True)
class Equation:
    """Σ coefficient × cell = constant. The first coefficient is -1: its column is the total."""

    places: np.ndarray  # among the modelled columns
    coefficients: np.ndarray
    constant: float
    spreads: np.ndarray  # of those columns
    error: float  # the standard deviation of what it leaves

    @property
    def is_exact(self) -> bool:
        return bool(self.error <= 1e-9 * self.spreads[0])

    def solve(self, values: np.ndarray, rng: np.random.Generator | None = None) -> None:
        """Fill the rows of `values` that lack just one of its cells; with an `rng`, draw them."""
        holes = np.isnan(values[:, self.places])
        rows = np.flatnonzero(holes.sum(axis=1) == 1)
        lacking = holes[rows].argmax(axis=1)
        rest = self.constant - np.nan_to_num(values[np.ix_(rows, self.places)]) @ self.coefficients
        rest += 0 if rng is None else rng.normal(0, self.error, len(rows))
        values[rows, self.places[lacking]] = rest / self.coefficients[lacking]

    def project(self, filled: np.ndarray, holes: np.ndarray) -> None:
        """Move the fills in the `holes` so that it holds, each in proportion to its variance."""
        freedom = holes[:, self.places] * self.coefficients * self.spreads**2
        excess = filled[:, self.places] @ self.coefficients - self.constant
        steps = excess / np.maximum(freedom @ self.coefficients, np.finfo(float).tiny ** 0.5)
        filled[:, self.places] -= np.where(freedom != 0, steps[:, None] * freedom, 0)


def find_equations(key: Key, values: np.ndarray, places: np.ndarray) -> list[Equation]:
    """Among the columns of `values` at `places`, which are the numerical ones."""
    x = some_rows(values, min(len(values), _MOST_ROWS))[:, places]
    if len(places) < 2 or len(x) <= _SPARE_ROWS:
        return []
    x = np.ma.masked_invalid(x)
    centre, spread = x.mean(axis=0).filled(0), x.std(axis=0).filled(0)
    standard = (x.filled(np.nan) - centre) / np.where(spread > 0, spread, np.nan)
    found: dict[frozenset[int], Equation] = {}
    for target, others in _candidates(key, standard):
        terms = _prune(standard, target, others)
        if terms is not None and frozenset(terms) not in found:
            found[frozenset(terms)] = _in_units(
                x.filled(np.nan)[:, terms], places[terms], spread[terms]
            )
    return sorted(found.values(), key=lambda equation: len(equation.places))


def _candidates(key: Key, standard: np.ndarray) -> list[tuple[int, list[int]]]:
    """Columns that some others may determine: their closest match, or those that EM suggests."""
    seen, cells = (
        (~np.isnan(standard)).astype(np.float32),
        np.nan_to_num(standard).astype(np.float32),
    )
    counts, sums = np.maximum(seen.T @ seen, 1), cells.T @ seen
    variances = (cells**2).T @ seen - sums**2 / counts
    covariances = cells.T @ cells - sums * sums.T / counts
    fits = np.tril(covariances**2 / np.maximum(variances * variances.T, 1e-6), -1) * (
        counts > _SPARE_ROWS
    )
    found = [(j, [int(fits[j].argmax())]) for j in np.flatnonzero(fits.max(axis=1) > 0.99).tolist()]
    if standard.shape[1] > 2 and not is_wide(*standard.shape):
        model = fit_gaussian(key, standard.astype(np.float32), 0.1)
        assert isinstance(model, Gaussian)
        precision = np.asarray(model.precision)
        for j in np.argsort(-np.diag(precision))[
            : np.sum(np.diag(precision) > 1 / _CANDIDATE)
        ].tolist():
            sizes = np.abs(precision[j] / precision[j, j])
            others = np.argsort(-sizes)[: min(np.sum(sizes > _LEAST_COEFFICIENT), _MOST_TERMS)]
            found.append((j, [k for k in others.tolist() if k != j]))
    return found


def _prune(standard: np.ndarray, target: int, others: list[int]) -> list[int] | None:
    """The fewest columns that make an equation, with the total first; None if these make none."""
    while others:
        rows = standard[:, [target, *others]]
        rows = rows[~np.isnan(rows).any(axis=1)]
        if len(np.unique(rows, axis=0)) < len(others) + _SPARE_ROWS:
            others = others[:-1]
            continue
        coefficients, _, error = _regress(rows)
        sizes = np.abs(coefficients) * rows[:, 1:].std(axis=0)
        if error > _NEAR * rows[:, 0].std():
            return None
        if sizes.min() > max(error / _NEAR, 1e-6):
            signs = np.sign([-1, *coefficients])
            # In a total and its parts, the total is the one whose sign differs from the rest.
            lone = int(np.argmax(signs * signs.sum() < 0))
            terms = [target, *others]
            return [terms.pop(lone), *sorted(terms)]
        others = [k for place, k in enumerate(others) if place != sizes.argmin()]
    return None


def _regress(rows: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The first column on the others: the slopes, the intercept, and the spread that they leave."""
    means = rows.mean(axis=0)
    centred = rows - means
    slopes = np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0]
    rest = centred[:, 0] - centred[:, 1:] @ slopes
    return slopes, means[0] - means[1:] @ slopes, np.sqrt(rest @ rest / (len(rows) - len(means)))


def _in_units(cells: np.ndarray, places: np.ndarray, spreads: np.ndarray) -> Equation:
    cells = cells[~np.isnan(cells).any(axis=1)]
    slopes, intercept, error = _regress(cells / spreads)
    slopes, intercept, error = (
        slopes * spreads[0] / spreads[1:],
        intercept * spreads[0],
        error * spreads[0],
    )
    whole = slopes.round()
    if np.abs(cells[:, 0] - cells[:, 1:] @ whole).max() <= 1e-9 * spreads[0]:
        slopes, intercept, error = whole, 0.0, 0.0  # An exact sum gives exact fills.
    return Equation(places, np.append(-1.0, slopes), -float(intercept), spreads, float(error))
