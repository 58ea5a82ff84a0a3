"""`predict` and `check` see a broken feed, price it, and mend it or stop."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import yaml

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from tests.shop import days, make_shop, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

START = pd.Timestamp("2021-01-04")
TRAINED, BREAK, TODAY = (START + pd.Timedelta(days=n) for n in (620, 630, 672))
WINDOW = pd.Timedelta(days=28)
SIZE = 150
MANIFEST = {
    "name": "cafe",
    "val_timestamp": "2022-03-01",
    "test_timestamp": "2022-07-01",
    "tables": {
        "guests": {"pkey": "guest"},
        "bills": {"pkey": "bill", "time_col": "paid", "fkeys": {"guest": "guests"}},
    },
}


class Cafe:
    """Guests have their own pace and their own usual bill. Trade grows, prices rise, weekends are
    busy, and each August is quiet."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.guests = pd.DataFrame({"guest": range(SIZE), "card": rng.choice(["a", "b"], SIZE)})
        dates = pd.date_range(START, TODAY + WINDOW)
        rates = (30 + np.arange(len(dates)) / 40) * np.where(dates.dayofweek > 4, 2, 1)
        paid = dates.repeat(rng.poisson(rates * np.where(dates.month == 8, 0.4, 1)))
        pace = rng.gamma(3, 1, SIZE)
        guest = rng.choice(SIZE, len(paid), p=pace / pace.sum())
        usual = rng.lognormal(2.5, 0.5, SIZE)[guest] * np.linspace(1, 1.2, len(paid))
        self.all_bills = pd.DataFrame(
            {
                "bill": range(len(paid)),
                "guest": pd.array(guest, "Int64"),
                "paid": paid + pd.to_timedelta(rng.integers(8 * 3600, 20 * 3600, len(paid)), "s"),
                "total": (usual * rng.lognormal(0, 0.2, len(paid))).round(2),
                "table": rng.choice(["bar", "garden", "hall"], len(paid)),
                "year": paid.year,
            }
        )
        self.bills = self.all_bills[self.all_bills.paid < TODAY]
        self.late = self.bills.paid >= BREAK
        self.most = self.late & (rng.random(len(self.bills)) < 0.7)

    def write(self, folder, bills=None, guests=None):
        (folder / "db").mkdir(parents=True)
        (folder / "manifest.yaml").write_text(yaml.safe_dump(MANIFEST))
        (self.guests if guests is None else guests).to_parquet(folder / "db/guests.parquet")
        (self.bills if bills is None else bills).to_parquet(
            folder / "db/bills.parquet", index=False
        )
        return folder

    def broken(self, how):
        bills = self.bills
        total = bills.total
        changes = {
            "null": {"total": total.mask(self.most)},
            "came back": {"total": total.mask(self.late & (bills.paid < TODAY - WINDOW / 2))},
            "zeros": {"total": total.mask(self.most, 0)},
            "sentinel": {"total": total.mask(self.most, -999)},
            "cents": {"total": total.mask(self.late, 100 * total)},
            "codes": {"table": bills.table.mask(self.late, bills.table.str.upper())},
            "keys": {"guest": bills.guest.mask(self.most)},
            "dangling": {"guest": bills.guest.mask(self.most, 9999)},
        }
        if how in changes:
            return bills.assign(**changes[how])
        if how == "twice":
            return pd.concat([bills, bills[self.late].eval("bill = bill + 100_000")])
        gone = {
            "thin": self.most,
            "some guests": self.late & (bills.guest % 2 == 0),
            "a few guests": self.late & (bills.guest % 5 == 0),
            "stopped": self.late,
        }
        return bills[~gone[how]]

    def error(self, predictions):
        following = self.all_bills[self.all_bills.paid > TODAY].groupby("guest").total.sum()
        return (predictions["sum"] - predictions.guest.map(following).fillna(0)).abs().mean()


@pytest.fixture(scope="module")
def cafe():
    return Cafe()


@pytest.fixture(scope="module")
def model(cafe, tmp_path_factory):
    folder = cafe.write(tmp_path_factory.mktemp("cafe"), cafe.bills[cafe.bills.paid < TRAINED])
    question = {"entity": "guests", "events": "bills", "predict": "sum", "column": "total"}
    rdl_pemix.define_task(folder, "spend", days=WINDOW.days, **question)
    settings = {"tree_rate": 0.2, "threads": 1}
    return rdl_pemix.train(folder, "spend", method="lightgbm", settings=settings)


@pytest.fixture(scope="module")
def whole(cafe, model, tmp_path_factory):
    """Growth, the season and a year's number raise no finding, so `strict` passes."""
    return model.predict(cafe.write(tmp_path_factory.mktemp("whole")), at=TODAY, strict=True)


def findings(model, folder):
    with pytest.raises(InputError, match="--strict") as refusal:
        model.predict(folder, at=TODAY, strict=True)
    return str(refusal.value).splitlines()[1:]


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("null", r"bills.total is NULL in (69|70|71)% of the rows since 2022-09-26, against 0%"),
        ("came back", "bills.total is NULL in 100% of the rows from 2022-09-26 to 2022-10-23"),
        ("zeros", "bills.total is 0.0 in .* since 2022-09-26"),
        ("sentinel", "bills.total is -999.0 in .* since 2022-09-26"),
        ("cents", "bills.total is 100 times its usual size since 2022-09-26"),
        ("codes", "bills.table has values that training did not know.* since 2022-09-26"),
        ("keys", "bills.guest is NULL in .* since 2022-09-26"),
        ("dangling", "bills.guest names no row in .* since 2022-09-26"),
        ("twice", "bills repeats an earlier row in 50% of its rows since 2022-09-26"),
        ("thin", r"bills lacks [67]\d% of its usual rows since 2022-09-2[56]"),
        ("some guests", r"bills.guest has no row since 2022-09-2[56] from parents"),
        ("a few guests", r"bills.guest has no row since 2022-(09|10)-\d\d from parents"),
        ("stopped", "bills has had no row since 2022-09-25"),
    ],
)
def test_each_kind_of_break_is_one_finding(cafe, model, tmp_path, how, words):
    (line,) = findings(model, cafe.write(tmp_path, cafe.broken(how)))
    assert pd.Series(line).str.match(words).all(), line


def test_old_rows_that_have_changed_since_training_are_seen(cafe, model, tmp_path):
    bills = cafe.bills
    spring = bills.paid.between("2022-04-01", "2022-06-01")
    changed = {
        "bills.total is NULL in 100% of the rows from 2022-04-01": bills.total.mask(spring),
        "bills.total is 0.01 times its usual size at all times": bills.total / 100,
    }
    for place, (words, total) in enumerate(changed.items()):
        (line,) = findings(model, cafe.write(tmp_path / str(place), bills.assign(total=total)))
        assert line.startswith(words)
    (line,) = findings(model, cafe.write(tmp_path / "half", bills[::2]))
    assert line == "bills lacks 50% of its usual rows at all times."


def test_the_order_of_rows_and_a_purge_of_the_oldest_are_no_break(cafe, model, tmp_path):
    bills = cafe.bills[cafe.bills.paid > "2021-03-10"].sort_values("table")
    report = model.check(cafe.write(tmp_path, bills), at=TODAY)
    assert report.to_dict()["findings"] == [] and report.refusal is None


@pytest.mark.parametrize("how", ["cents", "twice"])
def test_what_can_be_undone_gives_the_whole_predictions(cafe, model, whole, tmp_path, how):
    with pytest.warns(DataWarning, match="with the remedy 'undo'"):
        predictions = model.predict(cafe.write(tmp_path, cafe.broken(how)), at=TODAY)
    pd.testing.assert_frame_equal(predictions, whole)


@pytest.mark.parametrize("how", ["sentinel", "zeros"])
def test_the_price_is_about_the_real_one_and_the_remedy_wins_much_back(
    cafe, model, whole, tmp_path, how
):
    folder = cafe.write(tmp_path, cafe.broken(how))
    unmended = model.predict(folder, at=TODAY, remedy="none", accept=True)
    with pytest.warns(DataWarning, match="Replayed on"):
        mended = model.predict(folder, at=TODAY)
    loss, left = (cafe.error(each) / cafe.error(whole) - 1 for each in (unmended, mended))
    assert loss > 0.05 and left < loss / 3
    priced = model.check(folder, at=TODAY, remedy="none").to_dict()
    # Zeros are priced too low: the replay takes in a quiet August, when low forecasts do no harm.
    if how == "sentinel":
        assert 1 / 2 < priced["expected_rise"] / loss < 2
    assert priced["remedy"] == "none"
    moved = unmended["sum"].mean() / whole["sum"].mean()
    assert priced["expected_mean"] / priced["usual_mean"] == pytest.approx(moved, rel=0.6)


def test_a_slight_new_break_does_not_keep_an_older_one_from_being_priced(cafe, model, tmp_path):
    bills = cafe.bills
    recoded = bills.table.mask(bills.paid > TODAY - WINDOW / 4, bills.table.str.upper())
    is_lost = cafe.most & (bills.paid < BREAK + WINDOW / 2)
    folder = cafe.write(tmp_path, bills.assign(table=recoded)[~is_lost])
    check = model.check(folder, at=TODAY, remedy="none").to_dict()
    assert {finding["kind"] for finding in check["findings"]} == {"rows", "codes"}
    assert pd.Timestamp(check["replay"]["last"]) + WINDOW < BREAK


def test_a_change_in_every_row_is_refused_only_if_the_model_relies_on_it(cafe, model, tmp_path):
    cheap = cafe.write(tmp_path / "cheap", cafe.bills.assign(total=cafe.bills.total / 100))
    with pytest.raises(InputError, match=r"relies on bills\.total, and no whole history"):
        model.predict(cheap, at=TODAY)
    assert len(model.predict(cheap, at=TODAY, accept=True)) == SIZE
    recoded = cafe.write(tmp_path / "recoded", guests=cafe.guests.assign(card="gold"))
    with pytest.warns(DataWarning, match=r"guests\.card has values that training did not know"):
        assert len(model.predict(recoded, at=TODAY)) == SIZE


def test_a_short_or_empty_export_and_two_breaks_in_one_table_are_seen(cafe, model, tmp_path):
    bills = cafe.bills
    newest = bills.paid > TODAY - WINDOW / 4
    twice = cafe.broken("twice")
    cents = cafe.broken("cents")
    cases = [
        (bills[newest], ["bills has no row up to 2022-10-31"]),
        (bills[:10], ["bills lacks 100% of its usual rows at all times"]),
        (cents.assign(total=cents.total.mask(newest, 0)), ["is 100 times", "is 0.0 in"]),
        (bills.assign(total=bills.total.mask(cafe.late, 80 * bills.total)), ["bills.total is 8"]),
        (twice.assign(table=twice.table.where(twice.paid < BREAK)), ["table is NULL", "repeats"]),
        (twice[twice.paid < TODAY - WINDOW / 2], ["repeats", "has had no row since 2022-10-23"]),
    ]
    for place, (rows, words) in enumerate(cases):
        lines = findings(model, cafe.write(tmp_path / str(place), rows))
        assert len(lines) == len(words) and all(map(str.__contains__, lines, words)), lines


def test_guests_who_only_seem_inactive_get_a_prediction(cafe, tmp_path):
    folder = cafe.write(tmp_path / "old", cafe.bills[cafe.bills.paid < TRAINED])
    question = {"entity": "guests", "events": "bills", "days": 3, "active_days": 30}
    task = rdl_pemix.define_task(folder, "comes", **question)
    model = rdl_pemix.train(folder, task, method="constant", final=False)
    predictions = model.predict(cafe.write(tmp_path / "new", cafe.broken("some guests")))
    assert len(predictions) > 0.9 * SIZE


def test_stale_data_are_refused_on_request(cafe, model, tmp_path):
    folder = cafe.write(tmp_path)
    with pytest.raises(
        InputError, match=r"The last row of bills is of 2022-11-06.*--max-age is 30"
    ):
        model.predict(folder, max_age=30)
    assert len(model.predict(folder, at=TODAY, max_age=1)) == SIZE
    for option in {"max_age": -1}, {"remedy": "undo"}:
        with pytest.raises(InputError, match=r"--max-age is a number|--remedy"):
            model.predict(folder, **option)


def test_the_commands_give_findings_and_scores_and_write_nothing_if_they_refuse(
    cli, cafe, model, tmp_path
):
    model.save(tmp_path / "model")
    given = tmp_path / "model", cafe.write(tmp_path / "db", cafe.broken("sentinel")), "--json"
    out = tmp_path / "predictions.csv"
    refusal = cli("predict", *given, "--remedy=none", "--out", out, status=2)
    assert "bills.total" in refusal.stderr and "--accept" in refusal.stderr and not out.exists()
    written = json.loads(cli("predict", *given, "--remedy=none", "--accept", "--out", out).stdout)
    page = tmp_path / "feeds.html"
    checked = json.loads(cli("check", *given, "--remedy=none", "--html", page, status=2).stdout)
    (finding,) = written["findings"]
    assert (finding["table"], finding["column"], finding["kind"]) == ("bills", "total", "stuck")
    assert finding["since"].startswith("2022-09-26") and checked["findings"] == [finding]
    assert written["usual_score"] < written["expected_score"] == checked["expected_score"]
    assert "data:image/svg+xml" in page.read_text()
    scored = cli("predict", *given, "--split=test", "--out", out, "--force")
    assert json.loads(scored.stdout)["remedy"] == "none"


def test_a_named_network_keeps_its_own_repair_when_saved_and_gets_no_other(tmp_path):
    shop = make_shop(orders=3000, nulls=0.1).without_sql()
    for labels in shop.labels.values():
        labels["label"] = labels.user % 2
    model = train_tiny(shop.write(tmp_path / "whole"), "context-pemix")
    model.save(tmp_path / "model")
    orders = shop.tables["orders"]
    orders.loc[orders.placed > days(90), ["amount", "paid"]] = None
    folder = shop.write(tmp_path / "broken")
    with pytest.warns(DataWarning, match="Filled NULLs"):
        one, other = (
            each.predict(folder, accept=True)
            for each in (model, rdl_pemix.load(tmp_path / "model"))
        )
    assert one.equals(other)
    report = model.check(folder).to_dict()
    assert list(report["scores"]) == ["none"] and len(report["findings"]) == 2


def test_a_question_about_each_row_is_mended_in_the_broken_rows_alone(cafe, tmp_path):
    bills = cafe.bills.assign(tip=lambda b: (b.total / 9).round(1))
    unknown = bills.assign(tip=bills.tip.mask(bills.bill % 10 == 0))
    folder = cafe.write(tmp_path / "old", unknown[unknown.paid < TRAINED])
    task = rdl_pemix.define_task(folder, "tip", autocomplete="bills.tip")
    settings = {"tree_rate": 0.3, "threads": 1}
    model = rdl_pemix.train(folder, task, method="lightgbm", settings=settings, final=False)
    late = unknown.paid >= BREAK
    cents = unknown.assign(total=unknown.total.mask(late, 100 * unknown.total))
    whole = model.predict(cafe.write(tmp_path / "whole", unknown), strict=True)
    pd.testing.assert_frame_equal(model.predict(cafe.write(tmp_path / "cents", cents)), whole)


@pytest.mark.parametrize(
    "name", ["rel-f1:driver-dnf", "trial-oncology:study-outcome", "stack-stats:user-posts"]
)
def test_years_of_real_new_data_are_not_refused(real_data, name):
    dataset, task = real_data / "relational" / name.split(":")[0], name.split(":")[1]
    with warnings.catch_warnings(action="ignore"):
        report = rdl_pemix.train(dataset, task, method="constant", final=False).check(dataset)
    assert (report.refusal is None and "replay" in report.to_dict()) or report.findings().empty
