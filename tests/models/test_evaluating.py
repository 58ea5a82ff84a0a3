"""`evaluate`, `explain` and `features`, and what `predict` adds on request."""

import json
import re
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import rdl_pemix
from tests.planted import QUICK, START, TREES, club, club_folder
from tests.shop import train_tiny
from tests.shop_tasks import KINDS, shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
MEDIAN = {"loss": "median"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return club_folder(tmp_path_factory.mktemp("club") / "db")


@pytest.fixture(scope="module")
def pays(folder):
    return rdl_pemix.train(folder, "pays", settings=QUICK, final=False)


@pytest.fixture(scope="module")
def spend(folder):
    return rdl_pemix.train(folder, "spend", method="lightgbm", settings=TREES | MEDIAN, final=False)


def paid_within(payments, rows, first, last):
    """Each row's sum over (time + first, time + last], in days."""
    pairs = rows.reset_index().merge(payments, on="member_id")
    ahead = (pairs["at"] - pairs.timestamp).dt.days
    sums = pairs[(ahead > first) & (ahead <= last)].groupby("index").amount.sum()
    return sums.reindex(rows.index, fill_value=0).to_numpy()


def test_scores_and_baselines_equal_those_computed_from_the_tables(folder, spend):
    rows, found = spend.predict(folder, split="test", label=True), spend.evaluate(folder).to_dict()
    payments = club()["payments"]
    np.testing.assert_allclose(rows.spend_true, paid_within(payments, rows, 0, 10))
    assert found["split"] == "test" and found["rows"] == len(rows)
    assert found["score"] == pytest.approx((rows.spend - rows.spend_true).abs().mean())
    assert found["score"] == pytest.approx(spend.result.test_rolling)
    # A prediction sees rows before its time, so its last window ends a second earlier.
    for name, window in ("last_window", (-11, -1)), ("year_before", (-366, -356)):
        error = np.abs(paid_within(payments, rows, *window) - rows.spend_true).mean()
        assert found["baselines"][name] == pytest.approx(error)
        assert spend.result.baselines[name]["test_rolling"] == pytest.approx(error)
    assert found["bias"] == pytest.approx(
        {"predicted": rows.spend.mean(), "observed": rows.spend_true.mean()}
    )


def test_groups_lift_and_interval_equal_those_computed_from_the_predictions(folder, pays):
    rows, report = pays.predict(folder, split="test", label=True), pays.evaluate(folder)
    found, groups = report.to_dict(), report.groups()
    assert set(groups.groupby("by").rows.sum()) == {len(rows)}
    by_time = [roc_auc_score(part.pays_true, part.pays) for _, part in rows.groupby("timestamp")]
    np.testing.assert_allclose(groups.query("by == 'period'").score, by_time)
    even = rows.groupby("pays").pays_true.transform("mean")  # ties share their outcomes
    top = even[rows.pays.nlargest(len(rows) // 5).index].sum() / even.sum()
    assert {r["top"]: r["captured"] for r in found["lift"]}[0.2] == pytest.approx(top)
    bins = pd.DataFrame(found["calibration"])
    parts = rows.sort_values("pays").groupby(np.repeat(bins.index, bins.rows))
    np.testing.assert_allclose(bins[["predicted", "observed"]], parts[["pays", "pays_true"]].mean())
    assert found["gains"]["last_window"]["verdict"] == "better"

    rng, places = np.random.default_rng(0), list(rows.groupby("member_id").indices.values())
    draws = (np.concatenate(rng.choice(places, len(places))) for _ in range(200))
    spread = np.std([roc_auc_score(rows.pays_true[d], rows.pays[d]) for d in draws])
    assert (found["high"] - found["low"]) / 2 == pytest.approx(1.96 * spread, rel=0.2)


def test_null_groups_follow_the_share_of_nulls_seen_by_then(folder, pays):
    tables, rows = club(), pays.predict(folder, split="test")

    def before(name):
        pairs = rows.reset_index().merge(tables[name], on="member_id")
        return pairs[pairs["at"] < pairs.timestamp].groupby("index")

    visits = before("visits").size()
    shares = (visits - before("visits").minutes.count()) / (
        2 + 2 * visits + before("payments").size()
    )
    groups = pays.evaluate(folder).to_dict()["by_nulls"]
    assert (groups[0]["group"], groups[0]["rows"]) == ("none", (shares == 0).sum())
    assert groups[-1]["group"].endswith(f"{shares.max():.1%}")


def test_a_newer_database_is_scored_on_the_labels_that_came_true_since(tmp_path, folder, spend):
    with pytest.raises(rdl_pemix.InputError, match="No label has come true since"):
        spend.evaluate(folder, split="new")
    newer = club_folder(tmp_path / "newer", days=750)
    found = spend.evaluate(newer).to_dict()
    end = club()["payments"]["at"].max()
    rows = [spend.predict(newer, at=end + pd.Timedelta(days=d)) for d in (0, 10, 20)]
    rows = pd.concat(rows, ignore_index=True)
    error = np.abs(rows.spend - paid_within(club(days=750)["payments"], rows, 0, 10)).mean()
    assert (found["split"], found["rows"]) == ("new", len(rows))
    assert found["score"] == pytest.approx(error)


def test_a_final_model_learns_to_the_end_and_keeps_its_honest_scores(folder, spend):
    final = rdl_pemix.train(folder, "spend", method="lightgbm", settings=TREES | MEDIAN, final=True)
    assert (final.result.val, final.result.test_rolling) == (
        spend.result.val,
        spend.result.test_rolling,
    )
    assert final.result.final == str((START + pd.Timedelta(days=700)).date())
    assert final.evaluate(folder).score == pytest.approx(spend.result.test_rolling)
    rows = spend.predict(folder, split="test", label=True)
    rows = rows[rows.timestamp == rows.timestamp[0]]
    learned = rows.merge(final.predict(folder, at=rows.timestamp[0]), on="member_id")
    errors = learned[["spend_x", "spend_y"]].sub(learned.spend_true, axis=0).abs().mean()
    assert errors.spend_y < errors.spend_x
    with pytest.warns(rdl_pemix.DataWarning, match="period that the model learned from"):
        final.evaluate(folder, split="train")


def test_intervals_cover_their_level_and_the_mean_adds_up(folder, spend):
    rows = spend.predict(folder, split="test", label=True, interval=0.8)
    assert 0.76 < rows.spend_true.between(rows.spend_low, rows.spend_high).mean() < 0.9
    assert rows.spend.sum() < 0.7 * rows.spend_true.sum()
    for loss in "mean", "poisson":
        model = rdl_pemix.train(
            folder, "spend", method="lightgbm", settings=TREES | {"loss": loss}, final=False
        )
        found = model.evaluate(folder).to_dict()
        assert (found["metric"], found["gains"]["constant"]["verdict"]) == ("rmse", "better")
        total = model.predict(folder, split="test").spend.sum()
        assert total == pytest.approx(rows.spend_true.sum(), rel=0.12)
    assert list(spend.predict(folder)) == ["member_id", "timestamp", "spend"]


def test_the_planted_cause_ranks_first_and_is_an_entitys_first_reason(folder, pays):
    visits = club()["visits"]
    last = visits[visits["at"] == visits["at"].max()].set_index("member_id").mood
    names, at = [last.idxmax(), last.idxmin()], visits["at"].max() + pd.Timedelta(days=1)
    found = pays.explain(folder, entity=names, at=at)
    first, second = found.columns().iloc[:2].itertuples()
    assert (first.table, first.column) == ("visits", "mood")
    assert first.importance > 5 * second.importance
    assert found.tables().table[0] == "visits"
    reasons = found.reasons().groupby("entity").first().loc[names]
    assert reasons.effect.iloc[0] > 0.2 and reasons.effect.iloc[1] < -0.2
    predicted = pays.predict(folder, at=at).set_index("member_id").pays[names]
    np.testing.assert_allclose(reasons.prediction, predicted, atol=1e-5)
    for name in names:
        moods = visits[visits.member_id == name].mood
        assert f"averages {moods[-10:].mean():.3g}" in reasons.fact[name]
        assert f"was last {moods.iloc[-1]:.3g}" in reasons.fact[name]


def test_a_planted_leak_is_named_and_an_honest_cause_is_not(tmp_path, folder):
    leaky = club_folder(tmp_path / "leaky", leak=True)
    for data, expected in (folder, []), (leaky, ["visits.thanked"]):
        with warnings.catch_warnings(record=True, action="always") as caught:
            rdl_pemix.train(data, "pays", method="constant")
        said = "\n".join(str(w.message) for w in caught)
        assert re.findall(r"(\S+) nearly gives the label away", said) == expected


def test_another_question_under_the_same_name_is_warned_of(tmp_path, folder, spend):
    question = {"entity": "members", "events": "payments", "days": 10, "label": "spend"}
    rdl_pemix.define_task(folder, "spend", predict="count", out=tmp_path / "spend", **question)
    with pytest.warns(rdl_pemix.DataWarning, match="another window or other SQL"):
        spend.evaluate(folder, task=tmp_path / "spend")


def test_a_table_that_stops_is_a_finding(tmp_path, folder, spend):
    tables = club()
    tables["visits"] = tables["visits"][lambda t: t["at"] < START + pd.Timedelta(days=650)]
    assert len(spend.predict(folder, strict=True)) == 150
    with pytest.raises(rdl_pemix.InputError, match="visits has had no row since 2021-10-11"):
        spend.predict(tables, strict=True)


def test_baselines_do_not_read_the_repair(tmp_path):
    shop = shop_with("regression", orders=1500, nulls=0)
    shop.task["sql"] = shop.task["sql"].replace("count(*)", "coalesce(sum(o.amount), 0)")
    shop.tables["orders"].loc[lambda t: (t.id % 4 > 0) & (t.placed > "2020-03-01"), "amount"] = None
    folder = shop.write(tmp_path)
    plain, repaired = (
        rdl_pemix.train(
            folder, "buys", method="lightgbm", settings=TREES | {"fill": fill}, final=False
        )
        for fill in ("none", "carry")
    )
    assert plain.result.baselines == repaired.result.baselines
    with pytest.warns(rdl_pemix.DataWarning, match="Filled NULLs"):
        repaired.predict(folder, split="test")


def test_a_refit_can_be_followed_by_a_final_fit(shop_folder):
    settings = {"refit": True, "leaf_rows": 3}
    model = rdl_pemix.train(shop_folder, "buys", method="lightgbm", settings=settings, final=True)
    assert model.result.final == "2020-03-31" and model.predict(shop_folder).label.std() > 0


def test_a_model_that_loses_to_a_rule_is_warned_of(folder):
    with pytest.warns(rdl_pemix.DataWarning, match="does not beat the baseline 'constant'"):
        rdl_pemix.train(folder, "spend", method="tests.models.test_evaluating:Wild", final=False)


class Wild:
    def fit(self, train, val, seed):
        pass

    def predict(self, examples):
        return np.full(len(examples), 500.0)


def test_features_are_named_numbers_beside_the_ids_and_labels(cli, tmp_path, folder):
    cli("features", folder, "spend", "--out", tmp_path / "all.parquet")
    table, payments = pd.read_parquet(tmp_path / "all.parquet"), club()["payments"]
    assert list(table)[:4] == ["member_id", "timestamp", "split", "spend"]
    assert list(table.split.unique()) == ["train", "val", "test"]
    np.testing.assert_allclose(table.spend, paid_within(payments, table, 0, 10))
    rows = table.query("split == 'val'").reset_index(drop=True)
    last = pd.Series(paid_within(payments, rows, -11, -1))
    assert rows["label | last 10 days"].corr(last, method="spearman") > 0.9999

    pairs = rows.reset_index()[["index", "member_id", "timestamp"]].merge(club()["visits"])
    age = (pairs.timestamp - pairs["at"]).dt.days
    ever, recent = (pairs[age.between(1, most)].groupby("index") for most in (9999, 31))
    nulls = 1 - ever.minutes.count() / ever.size()
    np.testing.assert_allclose(rows["visits.minutes | share of NULLs; all time"], nulls, atol=1e-3)
    trend = pairs[age.between(1, 11)].groupby("index").mood.mean()
    trend -= pairs[age.between(1, 121)].groupby("index").mood.mean()
    for name, expected in {
        "minimum, 30 days to the latest": recent.mood.min(),
        "maximum, 30 days to the latest": recent.mood.max(),
        "mean, at the latest": recent.mood.last(),
        "trend, the last 10 days against the last 120 days": trend,
    }.items():
        assert (
            rows[f"visits.mood | {name}".replace(",", ";")].corr(expected, method="spearman") > 0.99
        )
    lightgbm.Dataset(rows.iloc[:, 4:], rows.spend, params={"verbose": -1}).construct()
    now = rdl_pemix.features(folder, "spend", at=rows.timestamp[0])
    pd.testing.assert_frame_equal(now, rows[list(now)][: len(now)], check_dtype=False)


def test_entities_outside_the_population_are_flagged_or_left_out(tmp_path, folder, spend):
    question = {"entity": "members", "events": "payments", "days": 10, "active_days": 15}
    rdl_pemix.define_task(folder, "again", out=tmp_path / "again", **question)
    model, at = (
        rdl_pemix.train(folder, tmp_path / "again", method="constant"),
        START + pd.Timedelta(days=650),
    )
    recent = club()["payments"][lambda t: (at - t["at"]).dt.days.between(0, 14)]
    flagged = model.predict(folder, at=at, population="flag")
    assert (
        set(flagged.member_id[flagged.in_population])
        == set(recent.member_id)
        < set(flagged.member_id)
    )
    assert set(model.predict(folder, at=at, population="only").member_id) == set(recent.member_id)
    with pytest.raises(rdl_pemix.InputError, match="--active-days"):
        spend.predict(folder, population="only")


@pytest.mark.parametrize("kind", KINDS)
def test_every_type_of_task_is_blended_saved_evaluated_and_explained(cli, tmp_path, kind):
    shop = shop_with(kind)
    shop.tables["users"] = shop.tables["users"].rename(columns={"age": "<b>$age$"})
    folder = shop.write(tmp_path / "db")
    (model := train_tiny(folder, "blend", leaf_rows=3)).save(tmp_path / "model")
    assert sum(model.result.weights.values()) == 1 and all(model.result.weights.values())
    pages = tmp_path / "e.html", tmp_path / "x.html"
    found = json.loads(
        cli("evaluate", tmp_path / "model", folder, "--json", "--html", pages[0]).stdout
    )
    assert found["score"] == pytest.approx(model.result.test_rolling, abs=1e-5)
    assert found["baselines"] == {
        n: own["test_rolling"] for n, own in model.result.baselines.items()
    }
    text = cli("explain", tmp_path / "model", folder, "--entity", 3, "--html", pages[1]).stdout
    assert "Entity 3" in text and "Tables" in text
    assert all("<b>" not in page.read_text() for page in pages)
    rows = model.predict(folder, split="val", label=True)
    assert rows.columns[-1].endswith("_true") and rows.iloc[:, -1].notna().any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: m.predict(f, label=True), "--label needs --split"),
        (lambda m, f: m.predict(f, interval=90), "such as 0.9"),
        (lambda m, f: m.evaluate(f, split="later"), "no split 'later'"),
        (lambda m, f: m.explain(f, entity="m999"), "no row with the id 'm999'"),
        (lambda m, f: rdl_pemix.features(f, "spend", split="val", at="2021-01-01"), "not both"),
    ],
)
def test_mistakes_are_named(folder, spend, call, message):
    with pytest.raises(rdl_pemix.InputError, match=message):
        call(spend, folder)
