"""What the default finds in data with a planted cause, and what it spends on that."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix.models import selection
from rdl_pemix.models.estimators import trees

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
WORDS = np.array([a + b + c for a in "bdfgklmnpr" for b in "aeiou" for c in "stvxz"])


def desk(size=3000):
    """Tickets of 300 firms. Nothing in them foretells anything yet."""
    rng = np.random.default_rng(0)
    opened = pd.Timestamp("2021-01-01") + pd.to_timedelta(
        np.sort(rng.integers(600, size=size)), "D"
    )
    tickets = pd.DataFrame({"ticket_id": np.arange(size), "opened": opened})
    tickets["firm_id"] = rng.integers(300, size=size)
    tickets["subject"] = [" ".join(rng.choice(WORDS, 8)) for _ in range(size)]
    firms = pd.DataFrame({"firm_id": np.arange(300), "seats": rng.normal(size=300)})
    return {"tickets": tickets, "firms": firms}


def asked(tables, is_late):
    data = rdl_pemix.import_database(tables)
    labels = tables["tickets"][["ticket_id"]].assign(late=np.asarray(is_late))
    return data, rdl_pemix.define_task(data, "late", entity="tickets", labels=labels, days=5)


def by_firm(tables):
    return tables["tickets"].firm_id * 7919 % 13 < 5


def by_word(tables):
    return tables["tickets"].subject.str.contains("|".join(WORDS[:12]))


@pytest.mark.parametrize("cause", [by_firm, by_word])
def test_trees_learn_a_track_record_and_a_saved_model_needs_no_labels(tmp_path, cause):
    tables = desk()
    data, task = asked(tables, cause(tables))
    model = rdl_pemix.train(data, task, method="lightgbm")
    assert model.result.test_rolling > 0.95
    model.save(tmp_path / "model")

    later = desk(200)
    later["tickets"]["opened"] += pd.Timedelta(days=700)
    later["tickets"]["ticket_id"] += 5000
    both = {
        "tickets": pd.concat([tables["tickets"], later["tickets"]]),
        "firms": tables["firms"][::-1],
    }
    ids = later["tickets"].ticket_id
    found = rdl_pemix.load(tmp_path / "model").predict(both, ids=ids, reasons=1, accept=True)
    assert roc_auc_score(cause(later), found.set_index("ticket_id").late[ids]) > 0.95
    reason = "late has run high with the same firm: raises" if cause is by_firm else "subject is"
    assert found.nlargest(20, "late").reason_1.str.startswith(reason).all()


def test_exported_training_features_do_not_hold_their_own_labels(monkeypatch):
    monkeypatch.setattr(
        selection, "_choose", lambda planned, *_: {*planned.preprocessor.track_records}
    )
    tables = desk()
    data, task = asked(tables, np.random.default_rng(1).random(3000) < 0.5)
    table = rdl_pemix.features(data, task, split="train")
    records = table.filter(like="earlier labels ran")
    assert len(records.columns) >= 4 and records.corrwith(table.late * 1.0).abs().max() < 0.07
    at = rdl_pemix.features(data, task, at="2021-09-01").merge(table[["ticket_id", "late"]])
    assert at.filter(like="earlier labels ran").corrwith(at.late * 1.0).abs().max() < 0.12


def test_the_cap_keeps_the_last_column_if_that_is_the_useful_one(monkeypatch):
    monkeypatch.setattr(selection, "_MOST_FEATURES", 3)
    rng = np.random.default_rng(0)
    tables = desk()
    calls = pd.DataFrame(rng.normal(size=(3000, 40))).add_prefix("gauge_")
    tables["calls"] = calls.assign(
        ticket_id=np.arange(3000), called=tables["tickets"].opened - pd.Timedelta(hours=1)
    )
    data, task = asked(tables, calls.gauge_39 > 0)
    table = rdl_pemix.features(data, task, split="val")
    aggregates = table.filter(regex=r"\|").columns.drop(table.filter(like="time of"))
    assert 0 < len(aggregates) <= 3 and "gauge_39" in aggregates[0]


def test_a_family_that_misleads_in_every_period_is_dropped():
    tables = desk(6000)
    tickets = tables["tickets"]
    labels = len(rdl_pemix.features(*asked(tables, by_firm(tables)), split="train"))
    flips = np.searchsorted([0.55, 0.7, 0.85], tickets.index / labels, "right") % 2 == 1

    def reads_records(is_late):
        names = rdl_pemix.features(*asked(tables, is_late), split="val").columns
        return names.str.startswith("same firm").any()

    assert reads_records(by_firm(tables))
    assert not reads_records(by_firm(tables) ^ flips)


def test_the_scored_model_has_learnt_validation_and_the_validation_score_has_not():
    tables = desk()
    tickets = tables["tickets"]
    data = rdl_pemix.import_database(tables)
    is_new = tickets.opened >= pd.Timestamp(data["val_timestamp"]).tz_localize(None)
    tickets["grade"] = np.random.default_rng(2).normal(size=len(tickets)) * is_new
    data, task = asked(tables, np.where(is_new, tickets.grade > 0, tickets.index % 2))
    refitted, plain = (
        rdl_pemix.train(data, task, method="lightgbm", settings=settings, final=False)
        for settings in ({}, {"refit": False})
    )
    assert refitted.result.test_rolling > 0.9 > 0.6 > plain.result.test_rolling
    assert refitted.result.val == plain.result.val < 0.6
    assert refitted.evaluate(data, split="val").to_dict()["score"] == pytest.approx(
        plain.result.val
    )


def test_the_network_stays_only_where_it_adds_and_is_not_loaded_elsewhere(tmp_path):
    tables = desk()
    tickets = tables["tickets"]
    is_late = np.random.default_rng(3).random(len(tickets)) < 0.5
    notes = np.where(is_late, "the customer is very angry today", "all is well and calm here")
    tables["notes"] = pd.DataFrame(
        {
            "ticket_id": tickets.ticket_id,
            "written": tickets.opened - pd.Timedelta(hours=1),
            "body": notes + " " + tickets.subject,
        }
    )
    only_in_text = rdl_pemix.train(*asked(tables, is_late), final=False).result
    assert only_in_text.weights["network"] >= 0.5 and only_in_text.test_rolling > 0.95

    seats = tickets.firm_id.map(tables["firms"].seats)
    rdl_pemix.train(*asked(tables, seats > 0), final=False).save(tmp_path / "model")
    code = "import sys, rdl_pemix; model = rdl_pemix.load(sys.argv[1]); "
    code += "print(model.result.weights, 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True)
    assert printed.strip() == "{'trees': 1.0} False"


def test_trees_give_the_same_predictions_on_any_number_of_threads(monkeypatch):
    tables = desk()
    data, task = asked(tables, by_firm(tables) ^ by_word(tables))
    predictions = []
    for threads in 1, 3:
        monkeypatch.setattr(trees.Trees, "_threads", lambda *_, count=threads: count)
        model = rdl_pemix.train(data, task, method="lightgbm", final=False)
        predictions.append(model.predict(data, split="test").late)
    assert predictions[0].equals(predictions[1]) and predictions[0].nunique() > 100


def cinema(choose):
    """Each week, half of 150 viewers watch the film that `choose` picks from those released."""
    rng = np.random.default_rng(0)
    films = pd.DataFrame({"film_id": np.arange(400), "genre": rng.choice(WORDS[:25], 400)})
    seen = {viewer: [] for viewer in range(150)}
    rows = []
    for week in range(50):
        for viewer in rng.permutation(150)[:75]:
            film = choose(rng, viewer, films[: 200 + 4 * week], seen[viewer])
            seen[viewer].append(film)
            rows.append(
                (viewer, film, pd.Timestamp("2021-01-04") + pd.Timedelta(weeks=week, hours=9))
            )
    views = pd.DataFrame(rows, columns=["viewer_id", "film_id", "watched"])
    data = rdl_pemix.import_database(
        {"viewers": pd.DataFrame({"viewer_id": range(150)}), "films": films, "views": views}
    )
    question = {"entity": "viewers", "events": "views", "items": "films", "days": 28}
    task = rdl_pemix.define_task(data, "next", predict="items", **question)
    return views, data, rdl_pemix.train(data, task, method="lightgbm", final=False)


def test_a_recommender_learns_that_nobody_repeats_and_follows_a_shared_attribute():
    def new_of_own_genre(rng, viewer, films, seen):
        unseen = films[~films.film_id.isin(seen)]
        own = unseen[unseen.genre.isin(WORDS[[viewer % 25, (viewer + 7) % 25, (viewer + 9) % 25]])]
        return rng.choice((own if len(own) else unseen).film_id)

    views, data, model = cinema(new_of_own_genre)
    best_rule = max(scores["test_rolling"] for scores in model.result.baselines.values())
    assert model.result.test_rolling > 3 * best_rule
    offered = model.predict(data).explode("film_id").astype({"film_id": int})
    assert len(offered) > 1000 and offered.merge(views, on=["viewer_id", "film_id"]).empty


def test_a_recommender_learns_that_everybody_repeats():
    def favourite(rng, viewer, films, seen):
        return rng.choice(seen[:3]) if len(seen) >= 3 else rng.choice(films.film_id)

    assert cinema(favourite)[2].result.test_rolling > 0.6


def test_a_comparison_says_who_learnt_validation(shop_folder):
    options = {"methods": ["lightgbm", "constant"], "seeds": 1}
    note = "Only lightgbm learnt the validation labels"
    assert note in str(rdl_pemix.compare(shop_folder, "buys", **options))
    assert note not in str(
        rdl_pemix.compare(shop_folder, "buys", **options, settings={"refit": True})
    )


def test_labels_that_look_ahead_an_unknown_time_do_not_inflate_the_test_score():
    tables = desk()
    months = pd.date_range("2021-02-01", "2022-08-01", freq="MS")
    events = np.random.default_rng(1).random((300, len(months) + 6)) < 0.11
    rows = [(f, t, events[f, k : k + 6].any()) for f in range(300) for k, t in enumerate(months)]
    labels = pd.DataFrame(rows, columns=["firm_id", "month", "leaves"])
    data = rdl_pemix.import_database(tables)
    task = rdl_pemix.define_task(data, "leaves", entity="firms", labels=labels)
    with pytest.warns(rdl_pemix.DataWarning, match="define the task with --days"):
        refitted = rdl_pemix.train(data, task, method="lightgbm", final=False)
    plain = rdl_pemix.train(data, task, method="lightgbm", settings={"refit": False}, final=False)
    assert refitted.result.test_rolling == pytest.approx(plain.result.test_rolling, abs=0.02)


def test_a_timeless_task_scores_validation_with_the_fit_that_never_saw_it(recwarn):
    data = rdl_pemix.import_database({"firms": desk()["firms"].assign(staff=lambda f: 2 * f.seats)})
    task = rdl_pemix.define_task(data, "staff", autocomplete="firms.staff")
    model = rdl_pemix.train(data, task, method="lightgbm")
    assert model.evaluate(data, split="val").to_dict()["score"] == pytest.approx(model.result.val)
    assert not [each for each in recwarn if "learned from" in str(each.message)]


def test_a_reason_names_the_key_where_two_lead_to_one_table():
    tables = desk()
    tickets = tables["tickets"]
    tickets["payer_firm_id"] = np.random.default_rng(4).integers(300, size=len(tickets))
    data, task = asked(tables, by_firm(tables))
    model = rdl_pemix.train(data, task, method="lightgbm", final=False)
    reasons = model.predict(data, split="test", reasons=1).nlargest(20, "late").reason_1
    assert reasons.str.contains("the same firm (firm_id)", regex=False).all()
