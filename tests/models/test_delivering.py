"""On an export with holes, a model is scored on true labels and predicts what it was scored on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score

import rdl_pemix
from rdl_pemix import DataWarning
from tests.exported import EXPORT, LAPSE, Gym, day

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
MONTH = pd.Timedelta(days=30)


def label_times(gym, **question):
    summary = rdl_pemix.define_task(gym.imported(), "lapse", **LAPSE | question)
    return pd.Series(summary.labels().timestamp.unique())


def test_windows_in_a_gap_get_no_label_and_all_others_do():
    gym = Gym(size=300)
    gym.visits = gym.visits[~gym.visits.came.between(day(250), day(350))]
    with pytest.warns(DataWarning, match="visits has no row from 2019-11-0. to 2020-02-1."):
        times = label_times(gym, active_days=0)
    assert not times.between(day(250) - 0.8 * MONTH, day(350) - 0.2 * MONTH).any()
    assert (times.sort_values().diff() > MONTH)[times < day(500)].sum() == 1


def test_a_season_without_events_is_no_gap():
    gym = Gym(size=300)
    gym.visits = gym.visits[~gym.visits.came.dt.month.isin([7, 8])]
    assert (label_times(gym, active_days=0).dt.month == 7).any()


@pytest.mark.parametrize("fault", ["typos", "stale"])
def test_predictions_are_for_the_time_at_which_the_events_end(fault):
    gym = Gym(size=300)
    if fault == "stale":
        gym.visits = gym.visits[gym.visits.came < day(EXPORT - 50)]
    end = gym.visits.came.max()
    if fault == "typos":
        gym.visits.loc[[7, 8, 9], "came"] = day(np.array([-4000, EXPORT + 200, EXPORT + 900]))
    data, model = gym.trained()
    (moment,) = model.predict(data).timestamp.unique()
    assert end < moment <= end + pd.Timedelta(days=3)
    assert model.predict(data, split="test").timestamp.max() + MONTH <= moment
    assert model.predict(data, split="train").timestamp.min() >= day(0)


def test_proposed_split_dates_make_room_for_a_long_question():
    gym = Gym(size=300)
    labels = rdl_pemix.define_task(gym.imported(), "t", **LAPSE | {"days": 180}).labels()
    first, last = (labels.groupby("split").timestamp.agg(how) for how in ("min", "max"))
    half_year = 6 * MONTH
    assert last["train"] + half_year <= first["val"] and last["val"] + half_year <= first["test"]
    assert last["test"] + half_year <= gym.visits.came.max()


def test_a_copy_filled_from_the_past_serves_a_long_question(tmp_path):
    gym = Gym(size=200)
    gym.visits["fee"] = gym.visits.fee.mask(gym.visits.visit_id % 5 == 0)
    gym.imported(tmp_path / "gym")
    rdl_pemix.define_task(tmp_path / "gym", "t", **LAPSE | {"days": 180})
    rdl_pemix.impute(tmp_path / "gym", tmp_path / "filled", past_only=True)
    whole, filled = (
        rdl_pemix.train(tmp_path / name, "t", method="constant") for name in ("gym", "filled")
    )
    assert filled.result.baselines["recency"] == whole.result.baselines["recency"]


@pytest.mark.parametrize("days", [70, 85, 100])
def test_the_test_is_scored_by_the_fit_that_saw_none_of_its_window(days):
    data, model = Gym(size=300).trained(days=days)
    assert model.evaluate(data).score == pytest.approx(model.result.test_rolling)


def test_churn_is_about_the_active_unless_all_are_asked_for():
    gym = Gym(size=300)
    data, model = gym.trained(active_days=None)
    predictions = model.predict(data)
    silence = (predictions.timestamp.max() - gym.of_visits("came", "max")).dt.days
    answered = gym.members.member_id.isin(predictions.member_id)
    assert answered[silence < 30].all() and not answered[~(silence < 90)].any()
    assert len(model.predict(data, population="all")) == len(gym.members)
    data, model = gym.trained(active_days=0)
    assert len(model.predict(data)) == len(gym.members)


def test_a_question_about_a_new_row_is_answered_at_its_time():
    gym = Gym(size=300)
    data = gym.imported()
    labels = gym.visits[["visit_id"]].assign(again=gym.visits.duplicated("member_id", keep="last"))
    task = rdl_pemix.define_task(data, "again", entity="visits", labels=labels, days=5)
    model = rdl_pemix.train(data, task, method="lightgbm", final=False)
    served = model.predict(data).set_index("visit_id")
    scored = model.predict(data, split="test").set_index("visit_id")
    assert len(served) == len(gym.visits)
    pd.testing.assert_frame_equal(served.loc[scored.index], scored)


def test_forecasts_of_a_sum_add_up_and_come_from_all_labels():
    gym = Gym()
    data = gym.imported()
    question = LAPSE | {"predict": "sum", "column": "fee", "label": "fees"}
    task = rdl_pemix.define_task(data, "fees", **question)
    model = rdl_pemix.train(data, task, method="lightgbm")
    predictions = model.predict(data)
    assert predictions.fees.sum() == pytest.approx(gym.following(predictions).fee.sum(), rel=0.12)
    assert pd.Timestamp(model.result.final) + 2 * MONTH > gym.visits.came.max()

    options = {"method": "lightgbm", "final": False, "settings": {"loss": "median"}}
    median = rdl_pemix.train(data, task, **options)
    assert median.result.final is None
    assert median.predict(data).fees.sum() < 0.9 * predictions.fees.sum()


def test_edited_sql_wins_over_the_stored_labels(tmp_path):
    gym = Gym(size=100)
    gym.imported(tmp_path / "gym")
    question = LAPSE | {"predict": "count", "where": "fee > 1 + 1"}
    rdl_pemix.define_task(tmp_path / "gym", "t", **question)
    dear = rdl_pemix.define_task(tmp_path / "gym", "u", **question | {"where": "fee > 4 + 4"})
    (tmp_path / "gym/tasks/t/manifest.yaml").write_text(
        (tmp_path / "gym/tasks/u/manifest.yaml").read_text()
    )
    with pytest.warns(DataWarning, match="were made again"):
        model = rdl_pemix.train(tmp_path / "gym", "t", method="constant")
    learnt = model.predict(tmp_path / "gym", split="test", label=True).lapse_true
    assert learnt.sum() == dear.labels().query("split == 'test'").lapse.sum()


def test_baselines_score_what_a_sceptic_would_compute():
    gym = Gym(size=500)
    data, model = gym.trained()
    test = model.predict(data, split="test", label=True)
    pairs = test.reset_index().merge(gym.visits, on="member_id").query("came < timestamp")
    ago = (pairs.timestamp - pairs.came).dt.days.groupby(pairs["index"])
    baselines = {name: scores["test_rolling"] for name, scores in model.result.baselines.items()}
    by_recency = roc_auc_score(test.lapse_true, ago.min().reindex(test.index).fillna(1000))
    assert baselines["recency"] == pytest.approx(by_recency, abs=0.02)
    recent = ago.agg(lambda days: (days <= 30).sum()).reindex(test.index).fillna(0)
    assert baselines["frequency"] > roc_auc_score(test.lapse_true, -recent) - 0.02

    question = LAPSE | {"predict": "count", "active_days": 0}
    model = rdl_pemix.train(data, rdl_pemix.define_task(data, "n", **question), method="constant")
    test = model.predict(data, split="test", label=True)
    pairs = test.reset_index().merge(gym.visits, on="member_id")
    is_recent = (pairs.timestamp - pairs.came).dt.days.between(1, 360)
    visits = is_recent.groupby(pairs["index"]).sum().reindex(test.index).fillna(0)
    joined = test.member_id.map(gym.members.set_index("member_id").joined)
    months = (((test.timestamp - joined).dt.days - 1) // 30).clip(upper=12)
    by_hand = (visits / months).where(months > 0, test.lapse)
    rule = model.result.baselines["recent_windows"]["test_rolling"]
    assert rule == pytest.approx(mean_absolute_error(test.lapse_true, by_hand), rel=0.2)


def test_items_have_baselines_for_those_who_repeat_and_those_who_never_do():
    rng = np.random.default_rng(0)
    loans = pd.DataFrame({"reader_id": np.tile(np.arange(40), 20), "lent": day(np.arange(800) / 2)})
    loans["book_id"] = loans.reader_id * 2 + rng.integers(2, size=800)  # two favourites each
    tables = {
        "readers": pd.DataFrame({"reader_id": range(40)}),
        "books": pd.DataFrame({"book_id": range(80)}),
        "loans": loans,
    }
    question = {"entity": "readers", "events": "loans", "days": 20, "items": "books", "top_k": 1}
    task = rdl_pemix.define_task(tables, "next", predict="items", **question)
    scores = rdl_pemix.train(tables, task, method="constant").result.baselines
    assert 0.3 < scores["repeats"]["val"] < 0.7 and scores["unseen_popular"]["val"] == 0
