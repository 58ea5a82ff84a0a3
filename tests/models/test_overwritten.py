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


def test_a_status_that_follows_the_last_visit_is_found_without_labels():
    gym = Gym(size=100)
    gym.members["a"] = gym.of_visits("came", "max") > day(EXPORT - 200)
    gym.members["b"] = gym.members.joined.dt.year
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


def test_deleted_members_count_in_the_labels_and_nothing_shows_a_model_who_they_are():
    gym = Gym()
    whole, clean = gym.trained()
    is_deleted = gym.quit + 90 < EXPORT
    deleted = gym.members.member_id[is_deleted]
    gym.members = gym.members[~is_deleted]
    calls = gym.visits[~gym.visits.member_id.isin(deleted)].iloc[::3]
    gym.others["calls"] = calls[["member_id", "came"]].rename(columns={"came": "called"})
    with pytest.warns(DataWarning, match=r"calls\.member_id is not followed"):
        data, model = gym.trained()

    labels = [rdl_pemix.features(tables, "lapse") for tables in (whole, data)]
    known, restored = (table.groupby("split").lapse.mean() for table in labels)
    assert known.to_numpy() == pytest.approx(restored.to_numpy(), abs=0.01)
    assert labels[1]["members.contract"].notna().all()
    predictions = model.predict(data, population="all")
    assert set(predictions.member_id) == set(gym.members.member_id)
    assert model.result.test_rolling < clean.result.test_rolling + 0.01
    assert model.predict(data).lapse.mean() == pytest.approx(
        clean.predict(whole).lapse.mean(), 0.15
    )
    with pytest.raises(InputError, match="nothing says which of them met --entity-where"):
        gym.trained(entity_where="contract=12")


def test_rows_stay_deleted_on_request_and_a_placeholder_is_no_row():
    gym = Gym(size=100)
    gone = gym.members.member_id[:20]
    gym.members = gym.members[20:]
    gym.visits.loc[::7, "member_id"] = 0
    visitors = gone.isin(gym.visits.member_id).sum()
    assert gym.imported()["tables"]["members"]["rows"] == 80 + visitors
    schema = {"tables": {"members": {"restore_deleted": False}}}
    assert gym.imported(schema=schema)["tables"]["members"]["rows"] == 80


def test_a_deleted_item_is_not_recommended():
    gym = Gym(size=200)
    rng = np.random.default_rng(0)
    gym.visits["course_id"] = rng.integers(0, 30, len(gym.visits)) + 100
    gym.others["courses"] = pd.DataFrame({"course_id": np.arange(112, 130), "level": 1})
    data = gym.imported()
    question = LAPSE | {"predict": "items", "items": "courses", "label": "next"}
    task = rdl_pemix.define_task(data, "next", **question, active_days=60)
    model = rdl_pemix.train(data, task, method="lightgbm", final=False)
    assert model.predict(data)["next"].explode().min() >= 112


def test_two_exports_show_the_columns_that_change_and_not_those_that_broke(tmp_path):
    gym = Gym(size=90)
    gym.members = gym.members.assign(a="y", b=1.5, c="p", d=np.arange(90) % 7)
    gym.imported(tmp_path / "gym")
    gym.members["a"] = np.where(gym.quit < EXPORT - 200, "x", "y")
    gym.members.loc[::2, "b"] = None
    gym.members["c"] = "P-01"
    gym.members.loc[:2, "d"] = 9
    for _ in range(2):  # what two imports showed is not forgotten
        data = gym.imported(tmp_path / "gym", overwrite=True)
        assert data["tables"]["members"]["changing"] == ["a"]
    task = rdl_pemix.define_task(data, "lapse", **LAPSE, active_days=60)
    assert rdl_pemix.train(data, task, method="constant").result.overwritten == ["members.a"]


def test_a_date_that_was_agreed_in_advance_is_read_and_one_that_gets_moved_is_not():
    gym = Gym()
    gym.members["a"] = day(gym.quit.clip(max=5000))
    with pytest.warns(DataWarning, match=r"Read before they have passed.*members\.a"):
        data, model = gym.trained()
    agreed = gym.real_auroc(model.predict(data))

    gym.members["a"] = day(np.minimum(gym.quit, EXPORT) + np.arange(len(gym.quit)) % 30)
    data, model = gym.trained()
    assert not [name for name in rdl_pemix.features(data, "lapse") if "until" in name]
    assert gym.real_auroc(model.predict(data)) < agreed - 0.01


def test_a_cell_that_is_written_after_its_row_answers_no_question_about_that_row():
    gym = Gym()
    visits = gym.visits
    rng = np.random.default_rng(0)
    disputed = rng.random(len(visits)) < visits.fee / 25
    is_settled = visits.came < day(EXPORT - 14)
    visits["a"] = np.where(disputed & is_settled, "x", "y")
    labels = visits[["visit_id"]].assign(disputed=disputed)[is_settled]
    data = gym.imported()
    with pytest.warns(DataWarning, match="taken to be known 14 days after"):
        task = rdl_pemix.define_task(data, "disputed", entity="visits", labels=labels)
    model = rdl_pemix.train(data, task, method="constant", final=False)
    assert model.result.overwritten == ["visits.a"]
