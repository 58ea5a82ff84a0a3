"""Mechanisms of Ferrini et al. (2026) that depend on the labels or on the hidden values."""

import numpy as np

from rdl_pemix.errors import InputError, warn
from rdl_pemix.mechanisms.setting import Setting, spare_one_in_each_column


def ld_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Blanks the columns that say most about the labels."""
    from sklearn.feature_selection import mutual_info_classif

    features, labels = _labelled(setting, "ld-mcar")
    information = mutual_info_classif(features, labels, random_state=int(rng.integers(2**31)))
    mask = np.zeros(setting.features.shape, bool)
    mask[:, np.argsort(-information, kind="stable")[: round(rate * len(information))]] = True
    if setting.keep_one:
        spare_one_in_each_column(mask.T, rng)
    return mask


def fd_mnar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Values from a column's 0.9 quantile upwards vanish more often."""
    observed = ~np.isnan(setting.features)
    top = np.nanquantile(np.where(observed.any(0), setting.features, 0), 0.9, axis=0)
    flagged = setting.features >= top
    mask = _favouring(flagged, flagged.sum(0) / observed.sum(0).clip(1), 0.95 / 0.65, rate, rng)
    if setting.keep_one:
        spare_one_in_each_column(mask, rng)
    return mask


def cd_mnar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The values by which a small tree recognises class 1 vanish twice as often."""
    from sklearn.tree import DecisionTreeClassifier

    features, labels = _labelled(setting, "cd-mnar")
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(features, labels == 1)
    features = _filled(setting.features)
    rows, steps = tree.decision_path(features).nonzero()
    tested = tree.tree_.feature[steps]
    decisive = tree.predict(features)[rows] & (tested >= 0)  # a leaf tests no column
    flagged = np.zeros(features.shape, bool)
    flagged[rows[decisive], tested[decisive]] = True
    if not flagged.any():
        warn("cd-mnar finds no rule that recognises class 1, so its mask is uniform.")
    return _favouring(flagged, flagged[~np.isnan(setting.features)].mean(), 2, rate, rng)


def _favouring(
    flagged: np.ndarray, share: np.ndarray, ratio: float, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Flagged cells vanish `ratio` times as often as others, or always, at an overall `rate`."""
    high = np.minimum(1, ratio * rate / (1 - share + ratio * share))
    # Where the flagged cells are used up, the others make up the rate.
    low = (rate - share * high) / np.maximum(1 - share, 1e-12)
    return rng.random(flagged.shape) < np.where(flagged, high, low)


def _filled(features: np.ndarray) -> np.ndarray:
    observed = ~np.isnan(features)
    return np.where(observed, features, np.nansum(features, 0) / observed.sum(0).clip(1))


def _labelled(setting: Setting, name: str) -> tuple[np.ndarray, np.ndarray]:
    labels = setting.labels
    if labels is None or len(labels) != len(setting.features) or labels.dtype.kind not in "biu":
        raise InputError(f"{name} needs class labels for the nodes: one integer each.")
    known = labels >= 0
    return _filled(setting.features)[known], labels[known]
