"""Filling the holes in a table."""

from collections.abc import Hashable, Mapping
from typing import Self, TypeAlias

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from wgnn_jax.arrays import check_count
from wgnn_jax.columns.encoder import ColumnEncoder
from wgnn_jax.columns.frames import like, to_pandas
from wgnn_jax.learning.progress import Progress, ignore
from wgnn_jax.learning.settings import choose_preset, seed_of
from wgnn_jax.learning.training import curve_of
from wgnn_jax.tables import auto, paper
from wgnn_jax.tables.held_cells import Encoded, HeldCells, choose_held, held_cells, summarise
from wgnn_jax.tables.kinds import read_usable, refine
from wgnn_jax.tables.relations import Relations

MAX_WIDTH = 5000
# A fit samples the rows past this many encoded cells, and `transform` takes them in parts.
_MOST_CELLS = 2**24
# Such a sample keeps this many of each column's observed cells, however rare they are.
_FEWEST_CELLS = 20

# The frames of Polars and PyArrow count among the DataFrames.
TableLike: TypeAlias = pd.DataFrame | ArrayLike


class GINNImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills a table's holes with a graph autoencoder. A DataFrame comes back as it went in.

    It is a scikit-learn transformer. A setting that the preset does not use is refused by `fit`.

    Args:
        preset: `"auto"`, which needs no tuning, or `"paper"`, the published GINN.
        random_state: Seeds the hidden cells, the training and `sample`. None takes a fresh seed.
        kinds: For any column, by name or position: `"numerical"`, `"categorical"` or
            `"unmodelled"`. The others' kinds are inferred.
        hidden, max_steps: The network's width and its most training steps; None takes the preset's.
        graph: False fills each row from its own cells alone, with no help from similar rows.
        skip, global_term, critic: Under `"paper"`, False switches that part of GINN off.

    Attributes:
        curve_: `[points, 2]`: training steps, and the loss on held-out cells at each.
        summary_: A row a column: its kind, a note of any relation or wild cell or of why it is
            unmodelled, its holes, and the error on held-out cells
            (RMSE, or the share wrong) beside that of the mean or mode.

    Example:
        >>> table = pd.DataFrame({"age": [31, 45, None], "city": ["Oslo", None, "Rome"]})
        >>> filled = GINNImputer(max_steps=50).fit_transform(table)
        >>> bool(31 <= filled.loc[2, "age"] <= 45), filled.loc[1, "city"] in ("Oslo", "Rome")
        (True, True)
    """

    # What a fit learns, and so what a saved model holds. scikit-learn sets the last two.
    params_: auto.Params | paper.Params | None  # None if no column is modelled
    encoder_: ColumnEncoder
    relations_: Relations
    seed_: int
    held_: list[HeldCells]
    holes_: np.ndarray
    curve_: np.ndarray
    n_features_in_: int
    feature_names_in_: np.ndarray

    def __init__(
        self,
        preset: str = "auto",
        random_state: int | None = 0,
        *,
        kinds: Mapping[Hashable, str] | None = None,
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

    def fit(self, X: TableLike, y: object = None, *, progress: Progress | None = None) -> Self:
        """Learn how the table's columns go together.

        Args:
            X: `[rows, columns]`: an array, or a frame of pandas, Polars or PyArrow, with NaN, None
                or `pd.NA` in the holes.
            y: Never read. It is there for scikit-learn's pipelines.
            progress: Called with a stage's name, the parts of it that are done, and their total.

        Returns:
            This imputer.

        Raises:
            ValueError: If the table is empty, has an infinite value, or has over 5,000 numerical
                columns and categories; or if a setting is out of range, or is one that the preset
                does not use.
        """
        method, seed = choose_preset(self.preset, auto, paper), seed_of(self.random_state)
        settings = method.choose_settings(self._given_settings())
        X = to_pandas(X)
        table, rng = self._table(X, fitting=True), np.random.default_rng(seed)
        is_frame, holes = isinstance(X, pd.DataFrame), table.isna().sum().to_numpy()
        encoder = ColumnEncoder.fit(table, self.kinds, find_ids=is_frame)
        if reads_relations := method is auto:
            encoder = refine(encoder, table, self.kinds or {}, is_frame)
        if (width := len(encoder.owners)) > MAX_WIDTH:
            raise ValueError(
                f"The table has {width:,} numerical columns and categories, and the limit is "
                f"{MAX_WIDTH:,}. Leave out some columns with many categories."
            )
        params: auto.Params | paper.Params | None = None
        relations, held_by_column, curve = Relations(), [], np.empty((0, 2))
        if width:
            values = read_usable(encoder, table)
            rows = _sampled_rows(values, _MOST_CELLS // width, rng)
            table, values = table.iloc[rows], values[rows]
            if reads_relations:
                relations = Relations.find(table, encoder, values, settings.graph)
            held = choose_held(values, rng, relations.order(table))
            given = _encoded(encoder, values), held[:, encoder.owners], settings
            links = relations.links(table, encoder)
            params, found = method.fit_and_check(seed, *given, links, progress or ignore)
            if reads_relations:
                relations = relations.with_equations((seed,), encoder, values)
            # The held cells are judged as holes would be, with what the relations say of them.
            shown = np.where(held, np.nan, values)
            deduced = relations.learned_from(table, shown).deduce(table, shown)
            told = encoder.one_hot(deduced[found.rows])
            scores, curve = np.where(np.isnan(told), found.scores, told), curve_of(found.history)
            held_by_column = held_cells(encoder, values, held, np.asarray(found.rows), scores)
        self.params_, self.encoder_, self.relations_, self.seed_ = params, encoder, relations, seed
        self.held_, self.curve_, self.holes_ = held_by_column, curve, holes
        return self

    def transform(self, X: TableLike) -> pd.DataFrame | np.ndarray:
        """Fill each hole with its best guess, which depends on its row and the fit alone.

        Args:
            X: Rows with the fitted columns. A DataFrame's are found by name.

        Returns:
            A filled copy of `X`. A frame keeps its library, index, column order and dtypes, and
            the holes of unmodelled columns stay.

        Raises:
            ValueError: If the columns are not those of the fit.
        """
        given = to_pandas(X)
        table, _, known = self._read(given)
        filled, holed = known.copy(), np.flatnonzero(np.isnan(known).any(axis=1))
        size = _MOST_CELLS // (4 * len(self.encoder_.owners) + 1)
        for start in range(0, len(holed), size):
            rows = holed[start : start + size]
            x = self.encoder_.one_hot(known[rows])
            if isinstance(self.params_, auto.Params):
                scores = auto.predict(self.params_, x, self.relations_.near(table.iloc[rows]))
            elif self.params_ is not None:
                scores = paper.predict(self.params_, x)
            filled[rows] = self.encoder_.collapse(np.asarray(scores))
        return like(X, self._written(given, table, known, filled))

    def sample(
        self, X: TableLike, draws: int = 20, random_state: int | None = None
    ) -> list[pd.DataFrame | np.ndarray]:
        """Multiple imputation: fill the holes several times, with plausible values.

        Args:
            X: As for `transform`.
            draws: How many filled copies to make.
            random_state: Seeds the draws. None takes the seed of the fit.

        Returns:
            The copies, which differ from each other as far as the fit is unsure. Run an analysis
            on each, and give the results to `pool`.

        Raises:
            ValueError: If `draws` is not a positive integer, or as for `transform`.
        """
        given, count = to_pandas(X), check_count("draws", draws)
        table, values, known = self._read(given)
        rng = np.random.default_rng([self.seed_ if random_state is None else random_state, 1])
        key, rows = jax.random.key(rng.integers(2**31)), np.isnan(known).any(axis=1)
        if self.params_ is None or not rows.any():
            drawn = [np.empty((0, len(self.encoder_.owners)))] * count
        elif isinstance(self.params_, auto.Params):
            x, near = self.encoder_.one_hot(known[rows]), self.relations_.near(table[rows])
            drawn = auto.sample(key, self.params_, x, count, near)
        else:
            drawn = paper.sample(key, self.params_, _encoded(self.encoder_, known[rows]), count)
        tables = []
        for scores in drawn:
            filled = known.copy()
            filled[rows] = self.encoder_.collapse(scores)
            told = self.relations_.deduce_for_draw(table, values, filled, rng)
            tables.append(like(X, self._written(given, table, told, filled)))
        return tables

    @property
    def summary_(self) -> pd.DataFrame:
        check_is_fitted(self, "holes_")
        return summarise(
            self.encoder_, self.held_, self.holes_, self.relations_.notes(self.encoder_)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _given_settings(self) -> dict[str, object]:
        """Those that the caller has changed. Every part of the method is on by default."""
        given: dict[str, object] = {}
        for name, value in self.get_params().items():
            if name in ("hidden", "max_steps") and value is not None:
                given[name] = check_count(name, value)
            elif name in ("graph", "skip", "global_term", "critic") and value not in (True, None):
                given[name] = bool(value)
        return given

    def _table(self, X: TableLike, fitting: bool) -> pd.DataFrame:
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
        table = pd.DataFrame(X, dtype=X.dtype if isinstance(X, np.ndarray) else None)
        return table if fitting else table.set_axis([c.name for c in self.encoder_.columns], axis=1)

    def _read(self, X: TableLike) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The table, its values, and the same with those holes filled that need no model."""
        check_is_fitted(self, "holes_")
        table = self._table(X, fitting=False)
        values = read_usable(self.encoder_, table)
        return table, values, self.relations_.deduce(table, values)

    def _written(
        self, X: TableLike, table: pd.DataFrame, known: np.ndarray, filled: np.ndarray
    ) -> pd.DataFrame | np.ndarray:
        written = self.encoder_.write(
            table, self.relations_.reconcile(self.encoder_, known, filled)
        )
        if isinstance(X, pd.DataFrame):
            return written.set_axis(X.columns, axis=1)
        return np.array(written)


def _encoded(encoder: ColumnEncoder, values: np.ndarray) -> Encoded:
    return Encoded(encoder.one_hot(values), encoder.owners, encoder.categorical, encoder.limits)


def _sampled_rows(values: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray | slice:
    """About `most` rows at most, with some of even the rarest column's cells."""
    if len(values) <= most:
        return slice(None)
    rows = rng.permutation(len(values))
    kept = np.arange(len(values)) < most
    for column in values.T:
        kept[np.flatnonzero(~np.isnan(column[rows]))[:_FEWEST_CELLS]] = True
    return rows[kept]
