"""Intervals against resampling, and error rates against simulation."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, ttest_rel

from rdl_pemix.study.analysis import PairedScores, analyse, difference
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import AUROC, MAE


def labels_of(entities, values):
    return Labels(entities, entities, values, np.ones(len(values), bool))


@pytest.mark.parametrize("metric", [AUROC, MAE])
def test_influence_gives_the_spread_of_a_bootstrap_over_entities(metric):
    rng = np.random.default_rng(0)
    entities = np.repeat(np.arange(150), 6)
    signal = rng.normal(size=150)[entities]
    values = (signal + rng.normal(0, 0.3, 900) > 0).astype(float)
    predictions = signal + rng.normal(size=150)[entities]
    draws = (np.add.outer(6 * rng.integers(150, size=150), range(6)).ravel() for _ in range(500))
    scores = [metric.score(labels_of(entities[d], values[d]), predictions[d]) for d in draws]
    pulls = metric.influence(labels_of(entities, values), predictions)
    assert np.sqrt((pulls**2).sum()) == pytest.approx(np.std(scores), rel=0.1)


def test_without_noise_between_entities_it_is_the_paired_t_interval():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    found = difference(
        PairedScores(a, np.zeros((5, 9))), PairedScores(b, np.zeros((5, 9))), 1, comparisons=4
    )
    expected = ttest_rel(a, b).confidence_interval(1 - 0.05 / 4)
    assert (found["low"], found["high"]) == pytest.approx(expected)


def simulated(rng, method, seeds, noise, shift=0.0):
    """Errors on 30 entities that vary by seed, by entity, and by both."""
    errors = shift + noise[0] * rng.normal(size=(seeds, 1)) + noise[1] * rng.normal(size=30)
    errors = errors + noise[2] * rng.normal(size=(seeds, 30))
    shared = {"method": method, "injection": None, "metric": "mae", "train_epoch_s": 0, "cpu_s": 1}
    return [
        shared
        | dict.fromkeys(["val", "test_frozen", "test_rolling"], row.mean())
        | {"seed": seed, "influence": {"test_rolling": (row - row.mean()) / 30}}
        for seed, row in enumerate(errors)
    ]


@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize("noise", [(1, 0, 0), (0, 1, 0.1), (0, 0, 1), (0.2, 1, 1)])
def test_equal_methods_differ_no_more_often_than_the_error_rate(seeds, noise):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        runs = [run for method in "abcd" for run in simulated(rng, method, seeds, noise)]
        verdicts = {row["verdict"] for row in analyse(runs, "test_rolling")["differences"]}
        alarms += verdicts != {"no clear difference"}
    assert alarms <= 28  # 5% of 400, and two standard errors of the simulation


def test_a_real_difference_is_found_with_its_direction():
    rng, noise = np.random.default_rng(0), (0.1, 0.5, 0.5)
    shifts = {"rdl": 0, "rdl-mim": 2, "rdl-pemix": -2}
    runs = [run for m, shift in shifts.items() for run in simulated(rng, m, 5, noise, shift)]
    found = analyse(runs, "test_rolling")["differences"]
    assert [(row["method"], row["baseline"], row["verdict"]) for row in found] == [
        ("rdl-mim", "rdl", "worse"),
        ("rdl-pemix", "rdl", "better"),
        ("rdl-pemix", "rdl-mim", "better"),
    ]


def test_one_seed_gives_no_verdict():
    rng = np.random.default_rng(0)
    runs = simulated(rng, "rdl", 1, (1, 1, 1)) + simulated(rng, "rdl-mim", 1, (1, 1, 1), 99)
    assert analyse(runs, "test_rolling")["differences"][0]["verdict"] == "too few to tell"


@pytest.mark.parametrize("positives", [1, 3, 5, 10])
def test_few_positives_keep_the_error_rate(positives):
    rng, alarms = np.random.default_rng(0), 0
    labels = labels_of(np.arange(300), (np.arange(300) < positives).astype(float))
    for _ in range(300):
        pair = []
        for predictions in labels.values + rng.normal(size=(2, 300)):
            area = mannwhitneyu(*np.split(predictions, [positives]), method="asymptotic")[0]
            pulls = AUROC.influence(labels, predictions)
            pair.append(
                PairedScores(
                    np.full(3, area / positives / (300 - positives)), np.tile(pulls, (3, 1))
                )
            )
        found = difference(*pair, 1, 1, AUROC.effective_sample_size(labels))
        alarms += found["verdict"] in ("better", "worse")
    assert alarms <= 22  # 5% of 300, and two standard errors


def test_the_interval_of_a_gap_in_auroc_stays_between_minus_one_and_one():
    runs = [run for m in "ab" for run in simulated(np.random.default_rng(0), m, 2, (0, 0, 0))]
    for run, area in zip(runs, (0.5, 0.9, 0.8, 0.6), strict=True):
        run |= {"metric": "roc_auc", "test_rolling": area}
    (found,) = analyse(runs, "test_rolling")["differences"]
    assert (found["low"], found["high"], found["verdict"]) == (-1, 1, "no clear difference")
