"""Mechanisms that look at neither the graph nor the data."""

import numpy as np

from rdl_pemix.mechanisms.setting import Setting, budget, spare_one_in_each_column


def u_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    mask = rng.random(setting.features.shape) < rate
    if setting.keep_one:
        spare_one_in_each_column(mask, rng)
    return mask


def u_mcar_fixed(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    cells = setting.features.size
    return rng.permutation(np.arange(cells) < budget(rate, cells)).reshape(setting.features.shape)


def s_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    mask = np.zeros(setting.features.shape, bool)
    groups = np.zeros(len(mask)) if setting.groups is None else setting.groups
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        mask[rng.choice(rows, round(rate * len(rows)), replace=False)] = True
    return mask
