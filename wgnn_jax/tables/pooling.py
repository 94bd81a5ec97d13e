"""Rubin's rules: one estimate and interval from the analyses of several filled tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats


def pool(
    estimates: ArrayLike | Sequence[pd.Series],
    variances: ArrayLike | Sequence[pd.Series],
    df: float = np.inf,
    level: float = 0.95,
) -> pd.DataFrame:
    """Pool an analysis that was run on each of the tables from `GINNImputer.sample`.

    The variance is the mean of those within the tables, plus a term for that between them (Rubin
    1987). The degrees of freedom are those of Barnard and Rubin (1999).

    Args:
        estimates: `[draws]` or `[draws, quantities]`. A DataFrame's columns, or the index of each
            Series in a list, name the quantities.
        variances: The squared standard errors of those estimates, in the same shape.
        df: The degrees of freedom that the analysis would have on a table with no holes, such as
            its rows less its coefficients. It matters on small tables.
        level: The share of intervals that should hold the true value.

    Returns:
        A row for each quantity, with its `estimate`, `std_error`, `df`, the ends `low` and `high`
        of its interval, the `p_value` against zero, and its share of `missing_information`.

    Raises:
        ValueError: If there are fewer than two draws, the shapes or names differ, a value is not
            finite, a variance is negative, or `df` or `level` is out of range.

    Example:
        >>> pooled = pool([1.0, 1.2, 1.4], [0.04, 0.04, 0.04])
        >>> pooled[["estimate", "std_error"]].round(2).to_numpy().tolist()
        [[1.2, 0.31]]
    """
    found, spreads = (
        pd.DataFrame(x if isinstance(x, list | pd.DataFrame) else np.asarray(x))
        for x in (estimates, variances)
    )
    if found.shape != spreads.shape or len(found) < 2:
        raise ValueError(
            "estimates and variances must have one shape, with a row for each of two or more "
            f"draws; got {found.shape} and {spreads.shape}."
        )
    if not any(isinstance(x.columns, pd.RangeIndex) for x in (found, spreads)):
        if set(found.columns) != set(spreads.columns):
            raise ValueError("estimates and variances must name the same quantities.")
        spreads = spreads[found.columns]
    values, within = found.to_numpy(float), spreads.to_numpy(float)
    if not np.isfinite([values, within]).all() or (within < 0).any():
        raise ValueError("estimates and variances must be finite, and variances not negative.")
    if not df > 0 or not 0 < level < 1:
        raise ValueError(f"df must be positive, and level between 0 and 1; got {df} and {level}.")

    draws, estimate = len(values), values.mean(axis=0)
    between = (1 + 1 / draws) * values.var(axis=0, ddof=1)
    total = within.mean(axis=0) + between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num(between / total)
        observed = (df + 1) / (df + 3) * df * (1 - share) if np.isfinite(df) else np.inf
        freedom = 1 / (share**2 / (draws - 1) + 1 / observed)
        p_value = 2 * stats.t.sf(np.abs(estimate) / np.sqrt(total), freedom)
    margin = stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(total)
    columns = {
        "estimate": estimate,
        "std_error": np.sqrt(total),
        "df": freedom,
        "low": estimate - margin,
        "high": estimate + margin,
        "p_value": p_value,
        "missing_information": share + (1 - share) * 2 / (freedom + 3),
    }
    return pd.DataFrame(columns, found.columns)
