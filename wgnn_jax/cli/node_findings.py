"""What `classify` and `regress` tell about their held-out labels."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import wgnn_jax as wg
from wgnn_jax.cli.run import Run

if TYPE_CHECKING:
    from wgnn_jax.nodes.fitted_graph import Importances

_LISTED = 10  # A line names this many classes or columns. The JSON has them all.


def tell_accuracy(run: Run, model: "wg.WGNNClassifier") -> None:
    if model.trial_ is None or model.accuracy_interval_ is None or model.scores_ is None:
        run.say("No class has a second label, so the accuracy can't be estimated.")
        return
    (low, high), held = model.accuracy_interval_, model.trial_.classes
    scores: dict[str, Any] = model.scores_
    run.say(
        f"Estimated accuracy: {model.estimated_accuracy_:.1%} (95% interval {low:.1%} to "
        f"{high:.1%}, from {len(held):,} held-out labels)",
        estimated_accuracy=model.estimated_accuracy_,
        accuracy_interval=[low, high],
    )
    commonest = scores["baseline_accuracy"]
    run.say(f"Always guessing the commonest label: {commonest:.1%}", commonest_label=commonest)
    auc, precision = scores["roc_auc"], scores["average_precision"]
    line = f"ROC AUC: {auc:.3f}; average precision: {precision:.3f}"
    run.say(line, roc_auc=auc, average_precision=precision)
    measured = {label: share for label, share in scores["recall"].items() if not np.isnan(share)}
    worst = sorted(measured, key=measured.__getitem__)[:_LISTED]
    listed = ", ".join(f"{label} {measured[label]:.1%}" for label in worst)
    run.say(f"Recall, lowest first: {listed}", recall=scores["recall"])


def tell_errors(run: Run, model: "wg.WGNNRegressor") -> None:
    if (scores := model.scores_) is None:
        run.say("Only one number is known, so the error can't be estimated.")
        return
    held = np.sum(~np.isnan(model.out_of_fold_))
    line = f"Held-out R²: {scores['r2']:.3f}; RMSE: {scores['rmse']:.4g}, from {held:,} numbers"
    run.say(line, **scores)
    run.say(f"Always guessing the mean: RMSE {scores['baseline_rmse']:.4g}")


def tell_importances(run: Run, found: "Importances | None") -> None:
    if found is None:
        return
    run.say(f"Points of held-out {found.measure} lost without:", importances=found._asdict())
    parts = [
        ("neighbours' labels", found.neighbor_labels),
        ("neighbours' attributes", found.neighbor_attributes),
        *list(found.columns.items())[:_LISTED],
    ]
    for name, loss in parts:
        run.say(f"  {100 * loss:5.1f}  {name}")


def held_out_table(
    model: "wg.WGNNClassifier | wg.WGNNRegressor", ids: pd.Index, y: np.ndarray, label: Hashable
) -> pd.DataFrame:
    """Each held-out node's id, label and out-of-fold prediction, the most doubtful first."""
    predicted = np.full(len(y), np.nan) if model.out_of_fold_ is None else model.out_of_fold_
    held = np.flatnonzero(~np.isnan(predicted.reshape(len(y), -1)[:, 0]))
    predicted, y = predicted[held], y[held]
    if isinstance(model, wg.WGNNRegressor):
        name, measure, doubt = "error", predicted - y, np.abs(predicted - y)
    else:
        predicted = predicted.reshape(len(held), len(model.classes_))
        measure = predicted[np.arange(len(held)), pd.Index(model.classes_).get_indexer(y)]
        name, doubt, predicted = "p_label", -measure, model.classes_[predicted.argmax(axis=1)]
    table = pd.DataFrame(dict(enumerate([ids[held], y, predicted, measure])))
    table.columns = [ids.name, label, "predicted", name]
    return table.iloc[np.argsort(-doubt, kind="stable")]
