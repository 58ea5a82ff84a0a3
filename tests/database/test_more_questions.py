"""Distinct counts, days until an event, events in either role, and a row's own outcome."""

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from rdl_pemix import InputError

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

START = pd.Timestamp("2022-01-01")
END = START + pd.Timedelta(days=300)
DATES = {"val_timestamp": "2022-06-01", "test_timestamp": "2022-08-15"}
KEYS = {
    "parcels": {"foreign_keys": [{"columns": c, "parent": "depots"} for c in ("from_id", "to_id")]}
}
ABOUT_DEPOTS = {"entity": "depots", "events": "parcels", "days": 20, "label": "y"}
ABOUT_PARCELS = {"entity": "parcels", "days": 9, "label": "y"}
QUESTIONS = {
    "distinct": ABOUT_DEPOTS | {"via": "from_id", "predict": "distinct", "column": "to_id"},
    "days-until": ABOUT_DEPOTS | {"via": "from_id", "predict": "days-until", "where": "kg>8"},
    "either": ABOUT_DEPOTS | {"via": "from_id,to_id", "predict": "count", "active_days": 5},
    "late": {"entity": "parcels", "outcome": "delivered > promised", "days": 12, "label": "y"},
    "case": ABOUT_PARCELS | {"outcome": "CASE WHEN delivered > promised THEN 1 ELSE 0 END"},
    "lost": ABOUT_PARCELS | {"outcome": "delivered IS NULL"},
    "wait": ABOUT_PARCELS | {"outcome": "date_diff('second', created, delivered) / 86400"},
    "dented": ABOUT_PARCELS | {"outcome": "max(scans.dent) > 0", "days": 1},
    "scans": {"entity": "parcels", "outcome": "count(scans.dent) > 1", "days": 3, "label": "y"},
}


def days(numbers):
    return pd.to_timedelta(np.round(np.asarray(numbers) * 86400), "s")


def post(size=1500):
    """Heavy parcels are slow, one in twenty is lost, and the export knows nothing after END."""
    rng = np.random.default_rng(0)
    sent = START + days(np.sort(rng.uniform(0, 300, size)))
    kg = rng.uniform(0, 10, size).round(1)
    delivered = pd.Series(sent + days(rng.gamma(4, 0.5 + kg / 5)))
    parcels = pd.DataFrame(
        {
            "parcel_id": np.arange(size) + 100,
            "from_id": rng.integers(1, 31, size),
            "to_id": rng.integers(1, 31, size),
            "created": sent,
            "kg": kg,
            "promised": sent + days(rng.integers(5, 9, size)),
            "delivered": delivered.where((delivered < END) & (rng.random(size) > 0.05)),
        }
    )
    scanned = parcels.sample(3 * size, replace=True, random_state=0)
    scans = scanned[["parcel_id"]].assign(
        created=scanned.created + days(rng.uniform(0.1, 5, 3 * size))
    )
    scans = scans.assign(dent=np.where(rng.random(3 * size) < 0.7, 1.0, np.nan))
    depots = pd.DataFrame({"depot_id": range(1, 31), "created": START, "bays": range(30)})
    return {"depots": depots, "parcels": parcels, "scans": scans[scans.created < END]}


def imported(tables):
    return rdl_pemix.import_database(tables, schema=DATES | {"tables": KEYS})


@pytest.fixture(scope="module")
def data():
    return imported(post())


def expected(name, key, time):
    tables = post()
    parcels = tables["parcels"]
    if QUESTIONS[name]["entity"] == "parcels":
        (parcel,) = parcels[parcels.parcel_id == key].itertuples()
        deadline = time + days(QUESTIONS[name]["days"])
        dents = tables["scans"].query("parcel_id == @key and created <= @deadline").dent.count()
        is_late = not parcel.delivered <= parcel.promised
        wait = (parcel.delivered - time) / days(1) if parcel.delivered <= deadline else 9
        outcomes = {"late": is_late, "case": is_late, "wait": wait, "lost": wait == 9}
        return (outcomes | {"scans": dents > 1, "dented": dents > 0})[name]
    window = parcels[(parcels.created > time) & (parcels.created <= time + days(20))]
    if name == "either":
        return ((window.from_id == key) | (window.to_id == key)).sum()
    sent = window[window.from_id == key]
    if name == "distinct":
        return sent.to_id.nunique()
    return min([20, *((sent.created[sent.kg > 8] - time) / days(1))])


@pytest.mark.parametrize("name", QUESTIONS)
def test_labels_equal_a_direct_computation(data, name):
    labels = rdl_pemix.define_task(data, name, **QUESTIONS[name]).labels()
    assert labels.y.nunique() > 1 and set(labels.split) == {"train", "val", "test"}
    if "parcel_id" in labels:  # none is left out for what happened to it
        ids = labels.parcel_id[labels.split == "train"]
        assert len(ids) == ids.max() - ids.min() + 1
    some = labels.sample(40, random_state=0)
    direct = [expected(name, key, time) for key, time in some.iloc[:, :2].itertuples(index=False)]
    assert some.y.to_numpy(float) == pytest.approx(np.array(direct, float))


@pytest.mark.parametrize("name", ["distinct", "days-until", "either", "late", "scans"])
def test_nothing_after_its_time_changes_a_prediction(data, name):
    task = rdl_pemix.define_task(data, name, **QUESTIONS[name])
    settings = {"tree_rate": 0.3, "threads": 1, "leaf_rows": 5}
    model = rdl_pemix.train(data, task, method="lightgbm", settings=settings, final=False)
    tables = post()
    parcels = tables["parcels"]
    then = parcels.created[1400]
    past = {name: table[table.created <= then] for name, table in tables.items()}
    past["parcels"] = past["parcels"].assign(
        delivered=parcels.delivered.where(parcels.delivered <= then)
    )
    with_future, without = (model.predict(each, at=then) for each in (data, imported(past)))
    assert with_future.y.nunique() > 1
    # Where the scans end earlier, a few more parcels are still open.
    pd.testing.assert_frame_equal(
        with_future, without.tail(len(with_future)).reset_index(drop=True)
    )


def test_predict_answers_for_the_open_rows_and_the_outcome_is_hidden(data):
    task = rdl_pemix.define_task(data, "late", **QUESTIONS["late"])
    parcels = post()["parcels"].set_index("parcel_id")
    recent = parcels[parcels.created > parcels.created.max() - days(12)]
    assert not set(task.labels().parcel_id) & set(recent.index)
    model = rdl_pemix.train(data, task, method="lightgbm", settings={"threads": 1})
    assert 0.65 < model.result.test_rolling < 0.92
    kinds = model.result.column_types["parcels"]
    assert (kinds["delivered"], kinds["promised"]) == ("ignore", "timestamp")
    predictions = model.predict(data).set_index("parcel_id")
    is_open = ~(recent.delivered <= parcels.created.max()) & (
        recent.promised > parcels.created.max()
    )
    assert predictions.timestamp.to_dict() == recent.created[is_open].to_dict()


def test_an_outcome_that_no_date_decides_yet_gets_no_label():
    tables = post()
    parcels = tables["parcels"]
    is_not_due = parcels.parcel_id % 10 == 0  # and those that did arrive must not stand for them
    parcels.loc[is_not_due, "promised"] = END + days(30)
    labels = rdl_pemix.define_task(imported(tables), "late", **QUESTIONS["late"]).labels()
    assert len(labels) > 1000 and not labels.parcel_id.isin(parcels.parcel_id[is_not_due]).any()


def test_a_depot_is_active_in_either_role(data):
    task = rdl_pemix.define_task(data, "either", **QUESTIONS["either"])
    predictions = rdl_pemix.train(data, task, method="constant").predict(data, at="2022-09-01")
    parcels = post()["parcels"]
    recent = parcels[parcels.created.between("2022-08-27", "2022-09-01")]
    assert set(predictions.depot_id) == {*recent.from_id, *recent.to_id}


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("arrived > promised", "no column 'arrived'"),
        ("max(kg) > 1", "must read one dated table that refers to parcels.*scans"),
        ("count(*) > 1", "count must read one dated table"),
        ("delivered > promised + INTERVAL 9 DAY", "decided for no row 5 days"),
        ("delivered > now()", "the clock"),
        ("(SELECT 1) = 1", "subquery"),
    ],
)
def test_a_wrong_outcome_is_refused(data, outcome, message):
    with pytest.raises(InputError, match=message):
        rdl_pemix.define_task(data, "wrong", entity="parcels", outcome=outcome, days=5)
