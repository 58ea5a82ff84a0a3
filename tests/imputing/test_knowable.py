"""Only what can be known is filled, and what is filled keeps the order of its row's numbers."""

import numpy as np
import pandas as pd
import pytest

from rdl_pemix import Imputer

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

ROWS = 1500


def fill(tables, **options):
    """The filled tables, the report as text, and its entry for each filled column."""
    imputer = Imputer(**options)
    filled = imputer.fit_transform(tables)
    columns = {column["column"]: column for column in imputer.report_.to_dict()["columns"]}
    return filled, str(imputer.report_), columns


def tournaments(lost=0.0):
    """The best 8 of each 32 entrants have a seed. Fields differ in strength."""
    rng = np.random.default_rng(0)
    ranks = [np.sort(rng.choice(120, 32, False)) + rng.choice([1, 20, 150]) for _ in range(50)]
    entries = pd.DataFrame({"event_id": np.repeat(range(50), 32), "rank": np.concatenate(ranks)})
    place = pd.Series(np.tile(np.arange(1.0, 33), 50))
    entries["seed"] = place.where(place <= 8).mask(rng.random(len(place)) < lost)
    return entries.sample(frac=1, random_state=0), place


@pytest.mark.parametrize("with_parents", [True, False])
def test_places_that_do_not_exist_stay_null(with_parents):
    entries, _ = tournaments()
    tables = {"entries": entries}
    if with_parents:
        tables["events"] = pd.DataFrame({"event_id": range(50), "prize": np.arange(50) % 7})
    filled, said, _ = fill(tables)
    assert filled["entries"].seed.equals(entries.seed)
    assert "1,200 cells stay NULL" in said and "the rank of rank within event_id" in said


def test_values_that_were_lost_among_them_are_filled():
    entries, place = tournaments(lost=0.2)
    seeds = fill({"entries": entries})[0]["entries"].seed.sort_index()
    assert seeds[place > 8].isna().all() and seeds[place <= 8].notna().all()


@pytest.fixture
def readings():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"taken": pd.date_range("2020", periods=ROWS)})
    frame["sensor_id"] = rng.integers(50, size=ROWS)
    frame["load"] = rng.normal(size=ROWS).round(2)
    frame["heat"] = (frame.load + rng.normal(0, 0.5, ROWS)).round(2)
    return frame


@pytest.mark.parametrize(
    "lost",
    [
        lambda f, luck: luck < 0.85,
        lambda f, luck: luck < np.where(f.load > 0, 0.6, 0.05),
        lambda f, luck: f.sensor_id % 4 == 0,
        lambda f, luck: (f.index > 500) & (f.index < 900),
        lambda f, luck: f.index > 1200,
    ],
    ids=["mostly", "by another column", "whole sensors", "an outage", "an outage that goes on"],
)
def test_losses_are_filled(readings, lost):
    readings["heat"] = readings.heat.mask(lost(readings, np.random.default_rng(1).random(ROWS)))
    sensors = pd.DataFrame({"sensor_id": range(50), "height": np.arange(50) * 7 % 50})
    assert fill({"readings": readings, "sensors": sensors})[0]["readings"].heat.notna().all()


@pytest.mark.parametrize(
    ("recorded", "said"),
    [(slice(700, None), "before its first value"), (slice(0, 500), "after its last value")],
)
def test_a_time_in_which_a_column_was_not_kept_stays_null(readings, recorded, said):
    kept = readings.index.isin(readings.index[recorded])
    readings["heat"] = readings.heat.where(kept & (readings.index % 10 != 5))
    filled, report, _ = fill({"readings": readings})
    assert np.array_equal(filled["readings"].heat.notna(), kept) and said in report


def test_the_error_is_that_of_the_cells_that_were_filled():
    rng = np.random.default_rng(0)
    true = pd.Series(rng.lognormal(5, 1, 4000).round(2))
    lost = rng.random(4000) < np.where(true > true.quantile(0.85), 1, 0.1)
    weight = (true * rng.lognormal(0, 0.4, 4000)).round(2)
    filled, _, columns = fill({"t": pd.DataFrame({"weight": weight, "amount": true.mask(lost)})})
    errors = (filled["t"].amount - true)[lost].abs().dropna()
    assert len(errors) > 200 and columns["amount"]["mae"] == pytest.approx(errors.mean(), rel=0.45)


def test_a_category_is_filled_only_where_it_is_likely_right():
    rng = np.random.default_rng(0)
    plan = rng.choice(["none", "basic", "plus"], ROWS)
    true = pd.Series(np.where(plan == "none", rng.choice(list("abcdef"), ROWS), plan))
    given = pd.DataFrame({"plan": plan, "desk": true.mask(rng.random(ROWS) < 0.3)})
    filled, said, columns = fill({"t": given})
    desks = filled["t"].desk[given.desk.isna()]
    assert (desks == true[desks.index])[plan[desks.index] != "none"].all()
    assert desks[plan[desks.index] == "none"].notna().mean() < 0.1
    assert columns["desk"]["error"] == 0 and "more likely right than wrong" in said
    for everything in fill({"t": given}, columns=["t.desk"])[0]["t"], fill(given)[0]:
        assert everything.desk.notna().all()


@pytest.mark.parametrize("options", [{}, {"columns": ["t.ordered", "t.shipped", "t.next"]}])
def test_orders_between_columns_hold_in_fills_and_draws(options):
    rng = np.random.default_rng(0)
    ordered = rng.poisson(rng.integers(1, 40, ROWS)) + 1
    whole = pd.DataFrame({"ordered": ordered, "shipped": rng.binomial(ordered, 0.9)})
    whole["next"] = ordered + rng.integers(1, 4, ROWS)
    given = {"t": whole.mask(rng.random(whole.shape) < 0.3)}
    imputer = Imputer(**options).fit(given)
    for copy in imputer.transform(given), *imputer.draw(given, 2):
        rows = copy["t"]
        assert not ((rows.shipped > rows.ordered) | (rows.ordered >= rows.next)).any()
        assert rows.notna().mean().min() > (0.999 if options else 0.99)
        assert not (rows % 1).any(axis=None)
    cells = imputer.uncertainty(given)["t"]
    assert cells.number.between(cells.low, cells.high).all()


def test_optional_columns_and_those_that_exclude_each_other_stay_null():
    rng = np.random.default_rng(0)
    amount = pd.Series(rng.gamma(2, 80, ROWS).round(2))
    is_debit, has_coupon = rng.random((2, ROWS)) < [[0.6], [0.15]]
    given = pd.DataFrame({"debit": amount.where(is_debit), "credit": amount.mask(is_debit)})
    given["basket"] = rng.gamma(3, 30, ROWS).round(2)
    given["coupon"] = pd.Series(rng.choice(["TEN", "VIP"], ROWS, p=[0.9, 0.1])).where(has_coupon)
    given["discount"] = (0.1 * given.basket).round(2).where(has_coupon)
    pd.testing.assert_frame_equal(fill({"t": given})[0]["t"], given)


def test_an_outage_in_a_table_without_times_is_filled(readings):
    given = readings.drop(columns="taken").assign(meter=np.arange(ROWS) * 1.5)
    given.loc[600:800, "heat"] = np.nan
    assert fill({"t": given})[0]["t"].heat.notna().all()
