"""`Imputer` on DataFrames: the evidence that it reads, and the values that it may give."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from rdl_pemix import DataWarning, Imputer, InputError


def holes(values, share=0.2, seed=1):
    series = pd.Series(values)
    return series.mask(np.random.default_rng(seed).random(len(series)) < share)


def reported(imputer, name):
    return next(c for c in imputer.report_.to_dict()["columns"] if c["column"] == name)


@pytest.fixture(scope="module")
def shop():
    """A customer's total is the sum of their orders, and an order's city is its customer's."""
    rng = np.random.default_rng(0)
    owner, ids = rng.integers(200, size=1200), np.array([f"c{i}" for i in rng.permutation(200)])
    orders = pd.DataFrame(
        {
            "order_id": rng.permutation(1200),
            "customer_id": ids[owner],
            "placed": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(999, size=1200), "h"),
            "amount": rng.integers(1, 500, 1200),
            "city": pd.Categorical(rng.choice([f"city {i}" for i in range(40)], 200)[owner]),
        }
    ).set_axis(np.arange(1200)[::-1])
    customers = pd.DataFrame({"customer_id": ids, "total": np.bincount(owner, orders.amount, 200)})
    truth = {"orders": orders, "customers": customers}
    given = {
        "orders": orders.assign(city=holes(orders.city)),
        "customers": customers.assign(total=holes(customers.total).astype("Int32")),
    }
    imputer = Imputer()
    return truth, given, imputer, imputer.fit_transform(given)


def test_children_and_siblings_fill_a_dict_of_tables(shop):
    truth, given, _, filled = shop
    assert list(filled) == list(given) and given["orders"].city.isna().any()
    for name, frame in given.items():
        pd.testing.assert_frame_equal(filled[name].mask(frame.isna()), frame)
    assert (filled["customers"].total == truth["customers"].total).mean() > 0.98
    assert (filled["orders"].city == truth["orders"].city).mean() > 0.99


def test_a_saved_imputer_fills_as_it_did(shop, tmp_path):
    _, given, imputer, filled = shop
    imputer.save(file := tmp_path / "imputer.json")
    loaded = Imputer.load(file)
    for name, frame in loaded.transform(given).items():
        pd.testing.assert_frame_equal(frame, filled[name])
    assert str(loaded.report_) == str(imputer.report_)
    assert (
        len(loaded.uncertainty(given)["orders"]) == len(imputer.uncertainty(given)["orders"]) > 200
    )
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole imputer"):
        Imputer.load(file)


def test_other_tables_than_those_fitted_on(shop):
    _, given, imputer, _ = shop
    with pytest.raises(InputError, match="takes the tables orders, customers"):
        imputer.transform({"orders": given["orders"]})
    with pytest.raises(InputError, match=r"orders\.amount was there"):
        imputer.transform(given | {"orders": given["orders"].drop(columns="amount")})
    with pytest.warns(DataWarning, match=r"orders\.amount had no NULL"):
        found = imputer.transform(given | {"orders": given["orders"].assign(amount=np.nan)})
    assert found["orders"].amount.notna().all()


def test_a_category_is_copied_from_a_parent():
    towns = np.random.default_rng(0).choice([f"town {i}" for i in range(40)], 400)
    owners = pd.DataFrame({"owner_id": range(400), "town": towns})
    shops = pd.DataFrame({"shop_id": range(400), "owner_id": range(400), "city": holes(towns)})
    filled = Imputer().fit_transform({"owners": owners, "shops": shops})
    assert (filled["shops"].city == towns).all()


def test_a_long_outage_is_not_scored_as_if_it_were_a_short_one():
    rng = np.random.default_rng(0)
    walk = pd.Series(rng.normal(size=4000).cumsum(), pd.date_range("2020", periods=4000, freq="h"))

    def errors(lost):
        imputer = Imputer()
        filled = imputer.fit_transform(
            walk.mask(lost).to_frame("level").sample(frac=1, random_state=0)
        )
        return reported(imputer, "level")["mae"], (filled.level - walk)[lost].abs().mean()

    assert errors(rng.random(4000) < 0.2) == pytest.approx((0.63, 0.63), rel=0.2)
    said, true = errors(np.arange(4000) // 40 % 5 == 2)
    assert true > 1.5 and said == pytest.approx(true, rel=0.35)


def test_cells_that_vanish_together_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    size = rng.normal(size=1000)
    frame = pd.DataFrame(
        {"metres": size, "feet": 3.28 * size, "guess": size + rng.normal(size=1000)}
    )
    frame.loc[:299, ["metres", "feet"]] = np.nan
    imputer = Imputer().fit(frame)
    assert reported(imputer, "metres")["error"] == pytest.approx(0.5**0.5, rel=0.2)
    drawn = imputer.draw(frame, 1)[0]
    assert drawn.metres[:300].std() == pytest.approx(1, rel=0.2)


def test_only_values_that_could_be_true():
    rng = np.random.default_rng(0)
    x = np.arange(300.0)
    frame = pd.DataFrame(
        {
            "x": x,
            "whole": pd.Series(3 * x + rng.integers(9, size=300)).mask((x % 9 == 0) | (x > 294)),
            "REASONCODE": holes(rng.choice([444814009, 72892002, 10509002], 300), seed=2),
            "stars": holes(rng.choice([0, 2.5, 10], 300), seed=3),
            "paid": holes(x > 99, seed=4).astype("boolean"),
            "customer_id": holes(rng.integers(100, size=300), seed=5),
            "name": holes([f"person {i}" for i in range(300)], seed=6),
        }
    )
    with pytest.warns(DataWarning, match="customer_id .*identifier.*name .*seldom repeat"):
        imputer = Imputer(skip=["x"]).fit(frame)
    for filled in imputer.transform(frame), *imputer.draw(frame, 1):
        assert filled.dtypes.equals(frame.dtypes) and (filled.whole % 1 == 0).all()
        assert filled.whole.between(frame.whole.min(), frame.whole.max()).all()
        for name in "REASONCODE", "stars", "paid":
            assert set(filled[name]) == set(frame[name].dropna())
        assert filled[["customer_id", "name"]].equals(frame[["customer_id", "name"]])


def test_in_a_pipeline_and_on_one_row():
    rng = np.random.default_rng(0)
    a = rng.normal(size=400)
    x = np.column_stack([a, holes(2 * a + rng.normal(0, 0.1, 400))])
    pipeline = clone(make_pipeline(Imputer(seed=3), LinearRegression())).fit(x[:300], 3 * a[:300])
    assert pipeline.score(x[300:], 3 * a[300:]) > 0.99
    assert pipeline[0].transform([[np.nan, 1.0]])[0] == pytest.approx([0.5, 1], abs=0.1)
    assert list(pipeline[0].set_output(transform="pandas").transform(x[:2])) == ["x0", "x1"]

    product = rng.integers(60, size=600)
    frame = pd.DataFrame(
        {"product": [f"p{i}" for i in product], "maker": [f"m{i * 7 % 30}" for i in product]}
    )
    found = Imputer().fit(frame).transform(pd.DataFrame({"product": ["p5"], "maker": [np.nan]}))
    assert found.maker[0] == "m5"


def test_a_wide_table_keeps_the_columns_that_matter():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(500, 70))).add_prefix("x")
    truth["gross"] = 30 * truth.x68 + truth.x69  # x69 says next to nothing until x68 is known
    truth["square"] = truth.x67**2
    given = truth.assign(gross=holes(truth.gross), square=holes(truth.square))
    errors = (Imputer().fit_transform({"t": given})["t"] - truth).abs().sum() / given.isna().sum()
    assert errors.gross < 0.01 and errors.square < 0.25  # the medians' are 24 and 0.85


def test_intervals_allow_for_nulls_that_are_the_high_values():
    rng = np.random.default_rng(0)
    hint = rng.normal(size=6000)
    income = pd.Series(hint + rng.normal(size=6000))
    lost = rng.random(6000) < 1 / (1 + np.exp(2 - income))
    frame = pd.DataFrame({"hint": hint, "income": income.mask(lost)})
    imputer = Imputer(columns=["income"]).fit(frame)
    cells = imputer.uncertainty(frame)
    true = income[cells.row].to_numpy()
    assert 0.86 < ((cells.low <= true) & (true <= cells.high)).mean() < 0.96
    error = np.abs(cells.number - true).mean()
    assert reported(imputer, "income")["mae"] == pytest.approx(error, rel=0.12)


def test_long_codes_under_any_name_are_categories_and_guesses_are_called_so():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "reaction": holes(rng.choice([247472004, 418290006, 878820003, 49727002], 300)),
            "salary": holes(rng.choice([120000, 150000, 400000], 300)),
        }
    )
    imputer = Imputer().fit(frame)
    assert [reported(imputer, c)["kind"] for c in frame] == ["categorical", "numerical"]
    assert "likely wrong, so consider --skip: table.reaction." in str(imputer.report_)


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
@parametrize_with_checks([Imputer()])
def test_it_is_a_scikit_learn_transformer(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dated", [True, False])
def test_a_rows_fills_do_not_depend_on_the_rows_that_come_with_it(dated):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"line": rng.choice([f"l{i}" for i in range(15)], 700)})
    frame["level"] = pd.Series(rng.normal(size=700)).groupby(frame.line).cumsum()
    frame["total"] = rng.integers(50, size=700).cumsum()
    frame = frame.mask(rng.random(frame.shape) < 0.3)
    if dated:
        frame["day"] = pd.date_range("2020", periods=700)
    imputer = Imputer()
    fitted = frame.sample(660, random_state=0)
    filled = imputer.fit_transform(fitted)
    mixed = pd.concat([frame.drop(fitted.index)[:20], fitted[:10]])
    together = imputer.transform(mixed)
    alone = pd.concat([imputer.transform(mixed[i : i + 1]) for i in range(30)])
    pd.testing.assert_frame_equal(together, alone)
    pd.testing.assert_frame_equal(together[20:], filled[:10])


def test_columns_go_by_name():
    people = pd.DataFrame({"age": np.arange(200.0) % 50, "pay": holes(np.arange(200) % 50 * 500)})
    people["month"] = holes(pd.period_range("2010-01", periods=200, freq="M"))
    with pytest.warns(DataWarning, match="month"):
        imputer = Imputer().set_output(transform="pandas").fit(people)
    filled = imputer.transform(people[["month", "pay", "age"]])
    pd.testing.assert_frame_equal(filled, people.assign(pay=500 * people.age), atol=1)
    for other, said in (people[["age", "month"]], "pay was there"), (people.assign(x=1), "on x"):
        with pytest.raises(InputError, match=said):
            imputer.transform(other)


def test_a_saved_imputer_names_no_one(tmp_path):
    rng = np.random.default_rng(0)
    buyer = rng.integers(100, size=900)
    orders = pd.DataFrame({"order_id": range(900), "customer_id": buyer})
    orders["contact"] = [f"user{number}@mail.example" for number in buyer]
    orders["ship_to"] = holes([f"{number} Elm Street" for number in buyer])
    names = [f"Ann Lee the {number}th" for number in range(100)]
    tables = {"orders": orders, "customers": pd.DataFrame({"customer_id": range(100), "n": names})}
    imputer = Imputer()
    filled = imputer.fit_transform(tables)["orders"]
    imputer.save(tmp_path / "imputer.json")
    saved = (tmp_path / "imputer.json").read_text()
    assert not [text for text in ("@mail", "Elm Street", "Ann Lee") if text in saved]
    loaded = Imputer.load(tmp_path / "imputer.json").transform(tables)["orders"]
    assert loaded.equals(filled) and filled.ship_to.notna().mean() > 0.99


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
def test_nor_does_one_of_a_flat_table_whose_people_have_no_key(tmp_path):
    rng = np.random.default_rng(0)
    who = rng.integers(60, size=900)
    visits = pd.DataFrame({"patient": [f"Anna Nowak{chr(200 + i)}" for i in who]})
    visits["reach"] = rng.integers(4_000_000_000, 5_000_000_000, 60)[who]
    visits["pressure"] = holes(who + 90)
    Imputer().fit(visits).save(file := tmp_path / "imputer.json")
    assert "Anna" not in file.read_text() and str(visits.reach[0]) not in file.read_text()
    columns = Imputer.load(file).fitted_.model.tables["table"].columns
    assert max(level for column in columns for level in column.domain.levels) < 1000


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(200, name="id"), pd.date_range("2020", periods=200)]
)
def test_new_rows_need_no_index(index):
    frame = pd.DataFrame({"area": np.arange(200.0) * 7 % 200})
    frame["price"] = holes(3 * frame.area)
    imputer = Imputer().fit(frame.set_axis(index))
    assert imputer.transform([[40, np.nan]])[0] == pytest.approx([40, 120], abs=6)
