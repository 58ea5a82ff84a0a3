"""`check_predictor` passes honest methods, and names what is wrong with the others."""

import numpy as np
import pytest

from rdl_pemix import RDL, check_predictor
from rdl_pemix.context import planning


class CountsOrders:
    """Reads the graph, up to `slack` seconds past each horizon."""

    def __init__(self, slack):
        self.slack = slack

    def fit(self, train, val, seed):
        pass

    def predict(self, examples):
        graph = examples.graph()
        orders, buyers = graph["orders", "f2p_customer_id", "customers"].edge_index
        asked = graph["customers"]
        early = graph["orders"].time[orders] < asked.example_horizon[:, None] + self.slack
        return ((buyers == asked.example_index[:, None]) & early).sum(1).numpy()


class Unseeded(CountsOrders):
    def fit(self, train, val, seed):
        self.weight = np.random.default_rng().uniform(1, 9)

    def predict(self, examples):
        return self.weight * super().predict(examples)


class Centred(CountsOrders):
    def predict(self, examples):
        counts = examples.features().iloc[:, 0]
        return counts - counts.mean()


@pytest.mark.parametrize(
    "method",
    [
        "rdl-pemix",
        "context-pemix",
        "lightgbm",
        "constant",
        RDL(backbone="attention"),
        RDL("pemix", "relgnn"),
        RDL("mim", "hgt"),
        CountsOrders(0),
    ],
)
def test_an_honest_method_passes(method):
    check_predictor(method, task_type="regression")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (CountsOrders(10**9), "It leaks: rows dated at or after"),
        (CountsOrders(1), "It leaks: rows dated at or after"),
        (Unseeded(0), r"check_predictor:\n- One seed gave two results[^\n]*$"),
        (Centred(0), "A prediction depends on the other examples"),
    ],
)
def test_a_planted_fault_is_named(method, message):
    with pytest.raises(AssertionError, match=message):
        check_predictor(method)


def test_statistics_from_after_the_cut_are_caught(monkeypatch):
    honest = planning.fit_columns
    monkeypatch.setattr(planning, "fit_columns", lambda t, _, *rest: honest(t, 2**60, *rest))
    with pytest.raises(AssertionError, match="changed what it learned"):
        check_predictor("lightgbm", task_type="regression")
