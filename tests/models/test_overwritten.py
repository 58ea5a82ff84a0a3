"""Columns that hold the future of past rows reach no model, whatever they are named."""

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from tests.exported import EXPORT, LAPSE, Gym, day

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


def overwritten(gym):
    data = gym.imported()
    task = rdl_pemix.define_task(data, "lapse", **LAPSE, active_days=60)
    return rdl_pemix.train(data, task, method="constant", final=False).result.overwritten


def test_the_score_is_the_one_that_is_delivered_and_a_column_known_in_advance_stays():
    gym = Gym()
    data, clean = gym.trained()
    assert clean.result.overwritten == []

    gym.members["a"] = np.where(gym.quit + 20 < EXPORT, "x", "y")
    gym.members["b"] = gym.of_visits("came", "max")
    gym.members["c"] = gym.of_visits("fee", "sum").round(2)
    with pytest.warns(DataWarning, match=r"the sum of visits.fee.*seem to reach AUROC 0\.[89]"):
        dirty_data, model = gym.trained()
    assert model.result.overwritten == ["members.a", "members.b", "members.c"]
    assert model.result.test_rolling == clean.result.test_rolling
    pd.testing.assert_frame_equal(model.predict(dirty_data), clean.predict(data))

    keep = model.result.overwritten
    fooled = rdl_pemix.train(dirty_data, "lapse", method="lightgbm", keep=keep)
    assert fooled.result.overwritten == []
    assert fooled.result.test_rolling > gym.real_auroc(fooled.predict(dirty_data)) + 0.1


def test_two_leaks_that_equal_nothing_do_not_hide_each_other():
    gym = Gym()
    last_seen = np.minimum(gym.quit, EXPORT)
    noise = np.random.default_rng(0).uniform(0, 10, (2, len(last_seen)))
    gym.members["a"] = np.where(last_seen + noise[0] < EXPORT, "x", "y")
    gym.members["b"] = day(last_seen - noise[1])
    assert overwritten(gym) == ["members.a", "members.b"]


@pytest.mark.parametrize(("column", "how"), [("fee", "size"), ("fee", "mean"), ("came", "max")])
def test_a_running_total_is_found_where_labels_are_too_few_to_tell(column, how):
    gym = Gym(size=100)
    gym.members["a"] = gym.of_visits(column, how)
    assert overwritten(gym) == ["members.a"]


def test_a_total_that_was_agreed_in_advance_stays_and_so_does_a_price_that_children_copy():
    gym = Gym(size=100)
    ids = gym.members.member_id
    gym.members["rate"] = np.random.default_rng(0).uniform(3, 9, len(ids)).round(2)
    gym.visits["fee"] = gym.visits.member_id.map(gym.members.set_index("member_id").rate)
    # Ten prepaid visits or more, which all but the newest members have used up.
    is_new = gym.members.joined > day(EXPORT - 40)
    gym.members["prepaid"] = gym.of_visits("fee", "size").fillna(0) + 10 * is_new
    assert is_new.sum() > 3 and overwritten(gym) == []


def test_an_overwritten_column_chooses_no_entities_and_a_lasting_one_does():
    gym = Gym()
    gym.members["a"] = np.where(gym.quit + 20 < EXPORT, "x", "y")
    with pytest.raises(InputError, match=r"--entity-where reads members\.a, which is overwritten"):
        gym.trained(entity_where="a=y")
    data, model = gym.trained(entity_where="contract=12")
    assert set(model.predict(data).member_id) <= set(gym.members.query("contract == 12").member_id)


def test_keep_names_a_column():
    with pytest.raises(InputError, match=r"--keep.*members\.contract"):
        Gym(size=100).trained(keep="members.contrct")
