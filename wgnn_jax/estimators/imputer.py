"""Filling the holes in a table."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from wgnn_jax.arrays import check_count
from wgnn_jax.estimators.auto_imputation import AutoImputation
from wgnn_jax.estimators.columns import ColumnEncoder
from wgnn_jax.estimators.held_cells import HeldCells, choose_held, held_cells, summarise
from wgnn_jax.estimators.paper_imputation import PaperImputation
from wgnn_jax.estimators.presets import imputation_settings, seed_of
from wgnn_jax.estimators.progress import Progress, ignore
from wgnn_jax.tasks.settings import ImputationSettings

MAX_WIDTH = 5000
# A fit samples the rows past this many encoded cells, and `transform` takes them in parts.
_MOST_CELLS = 2**24


class GINNImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills a table's holes with a graph autoencoder. A DataFrame comes back as it went in.

    Args:
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published GINN.
        random_state: Seeds the hidden cells, the training and `sample`.
        kinds: For any column, by name or position: `"numerical"`, `"categorical"` or
            `"unmodelled"`. The others' kinds are inferred.
        hidden, max_steps: The network's width and its most training steps; None takes the preset's.
        graph: False uses no other row.
        skip, global_term, critic: False switches that part of `"paper"` off.

    Attributes:
        curve_: `[points, 2]`: training steps, and the loss on held-out cells at each.
        summary_: A row a column: its kind, why it is unmodelled if it is, its holes, and the error
            on held-out cells (RMSE, or the share wrong) beside that of the mean or mode.
    """

    def __init__(
        self,
        preset: str = "auto",
        random_state: int | None = 0,
        *,
        kinds: Mapping[Any, str] | None = None,
        hidden: int | None = None,
        max_steps: int | None = None,
        graph: bool = True,
        skip: bool = True,
        global_term: bool = True,
        critic: bool = True,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.kinds = kinds
        self.hidden = hidden
        self.max_steps = max_steps
        self.graph = graph
        self.skip = skip
        self.global_term = global_term
        self.critic = critic

    def fit(self, X: Any, y: Any = None, *, progress: Progress | None = None) -> Self:
        """Learns from `X`, a DataFrame or an array. `y` is never read."""
        given = {f.name: getattr(self, f.name) for f in dataclasses.fields(ImputationSettings)}
        settings, seed = imputation_settings(self.preset, **given), seed_of(self.random_state)
        table, rng = self._table(X, fitting=True), np.random.default_rng(seed)
        encoder = ColumnEncoder.fit(table, self.kinds, find_ids=isinstance(X, pd.DataFrame))
        if (width := len(encoder.owners)) > MAX_WIDTH:
            raise ValueError(
                f"The table has {width:,} numerical columns and categories, and the limit is "
                f"{MAX_WIDTH:,}. Leave out some columns with many categories."
            )
        self.encoder_, self.seed_ = encoder, seed
        self.model_: Any = None
        self.held_: list[HeldCells] = []
        if width:
            values = _sampled(encoder.read(table), _MOST_CELLS // width, rng)
            held, method = choose_held(values, rng), _METHODS[self.preset]
            arguments = encoder.one_hot(values), held[:, encoder.owners], settings, seed
            self.model_, scores = method.fit(encoder, *arguments, progress or ignore)
            self.held_ = held_cells(encoder, values, held, scores)
        self.curve_ = self.model_.curve if width else np.empty((0, 2))
        self.holes_ = table.isna().sum().to_numpy()
        return self

    def transform(self, X: Any) -> Any:
        """`X` with its holes filled. Each row's result depends on that row and the fit alone."""
        table, values, holed, scores = self._scores(X)
        values[holed] = self.encoder_.collapse(scores)
        return self._written(X, table, values)

    def sample(self, X: Any, draws: int = 20, random_state: int | None = None) -> list[Any]:
        """Multiple imputation: `draws` filled copies of `X`, which differ as the fit is unsure."""
        (table, values, holed, scores), filled = self._scores(X), []
        rng = np.random.default_rng([self.seed_ if random_state is None else random_state, 1])
        for _ in range(check_count("draws", draws)):
            for j, (column, held) in enumerate(
                zip(self.encoder_.modelled, self.held_, strict=True)
            ):
                values[holed, j] = held.draw(column, scores[:, self.encoder_.owners == j], rng)
            filled.append(self._written(X, table, values))
        return filled

    @property
    def summary_(self) -> pd.DataFrame:
        check_is_fitted(self, "holes_")
        return summarise(self.encoder_, self.held_, self.holes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _table(self, X: Any, fitting: bool) -> pd.DataFrame:
        """A DataFrame's columns are found by name, and an array's by position."""
        if isinstance(X, pd.DataFrame) and not fitting:
            if all(column.name in X.columns for column in self.encoder_.modelled):
                return X
        elif isinstance(X, pd.DataFrame) and X.empty:
            raise ValueError(f"The table must have rows and columns, got shape {X.shape}.")
        if not isinstance(X, pd.DataFrame):
            # NumPy would turn the numbers of a list that also holds text into text.
            mixed = isinstance(X, list) and np.asarray(X).dtype.kind == "U"
            X = check_array(
                np.array(X, object) if mixed else X, dtype=None, ensure_all_finite=False
            )
        validate_data(self, X, reset=fitting, skip_check_array=True)
        table = pd.DataFrame(
            X, dtype=getattr(X, "dtype", None) if isinstance(X, np.ndarray) else None
        )
        return table if fitting else table.set_axis([c.name for c in self.encoder_.columns], axis=1)

    def _scores(self, X: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray]:
        """The table, its values, the rows with holes, and the model's scores for those."""
        check_is_fitted(self, "holes_")
        table, width = self._table(X, fitting=False), len(self.encoder_.owners)
        values = self.encoder_.read(table)
        holed, size = np.flatnonzero(np.isnan(values).any(axis=1)), _MOST_CELLS // (4 * width + 1)
        scores = np.empty((len(holed), width))
        for start in range(0, len(holed), size):
            rows = self.encoder_.one_hot(values[holed[start : start + size]])
            scores[start : start + size] = self.model_.fill(rows)
        return table, values, holed, scores

    def _written(self, X: Any, table: pd.DataFrame, values: np.ndarray) -> Any:
        filled = self.encoder_.write(table, self.encoder_.plausible(values))
        return (
            filled.set_axis(X.columns, axis=1) if isinstance(X, pd.DataFrame) else np.array(filled)
        )


_METHODS: dict[str, Any] = {"auto": AutoImputation, "paper": PaperImputation}


def _sampled(values: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """About `most` rows at most, with some of even the rarest column's cells."""
    if len(values) <= most:
        return values
    values = values[rng.permutation(len(values))]
    kept = np.arange(len(values)) < most
    for column in values.T:
        kept[np.flatnonzero(~np.isnan(column))[:20]] = True
    return values[kept]
