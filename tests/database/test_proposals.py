"""Values, keys and times that an import could misread without a word."""

import random
import re
import uuid
from datetime import date, datetime, timedelta

import pytest

from rdl_pemix import InputError
from tests.stores import csv_text, imported, sqlite_file, write_files


@pytest.fixture
def run(tmp_path):
    def import_(files, tables=None, **options):
        texts = {name: csv_text(**columns) for name, columns in files.items()}
        return imported(write_files(tmp_path / "in", **texts), tmp_path, tables, **options)

    return import_


def days(numbers):
    return [date(2021, 1, 1) + timedelta(n) for n in numbers]


def times_of(result):
    return {name: t["time"] or t["time_from"] for name, t in result.record["tables"].items()}


def test_codes_keep_their_spelling_and_money_becomes_numbers(run):
    codes = {"icd_code": ["250.00", "250.0"], "version": ["1.10", "1.1"], "lot": ["12E3", "12000"]}
    amounts = {"price": ['"$1,200.50"', "($3.00)"], "share": ["12%", "5.5 %"], "Madrid": [1.5, 2]}
    others = {"Unnamed: 0": [0, 1], "REASONCODE": [195662009, 7], "mixed": ["$1", "€2"]}
    result = run({"t": {**others, "id": ["1.10", "1.1"], **codes, **amounts}})

    assert result.tables["t"] == {
        "id": [0, 1],
        "id__original": ["1.1", "1.10"],
        **{name: values[::-1] for name, values in codes.items()},
        "price": [-3, 1200.5],
        "share": [5.5, 12],
        "Madrid": [2, 1.5],
        "REASONCODE": ["7", "195662009"],
        "mixed": ["€2", "$1"],
    }
    assert result.told("t.lot (because of '12E3')", "t.mixed") and len(result.warnings) == 2
    with pytest.raises(InputError, match=r"t\.x is read as number.*unit"):
        run({"t": {"x": ["$1", "€2"]}}, {"t": {"columns": {"x": "number"}}})


def test_a_schema_that_lists_the_saved_index_keeps_it(run):
    tables = {"t": {"columns": {"Unnamed: 0": "integer"}}}
    assert run({"t": {"Unnamed: 0": [4]}}, tables).tables["t"] == {"Unnamed: 0": [4]}


def test_dotted_dates_follow_the_date_order(run):
    files = {"t": {"a": ["01.02.2020"]}}
    assert run(files, date_order="mdy").tables["t"]["a"] == [datetime(2020, 1, 2)]
    with pytest.raises(InputError, match="--date-order"):
        run(files)
    assert run(files | {"u": {"b": ["13.02.2020"]}}).tables["t"]["a"] == [datetime(2020, 2, 1)]


def test_zones_are_read_but_never_guessed(run):
    columns = {
        "created": ["2020-07-01 12:00:00.000 +02:00", "2020-07-01 10:00:00"],
        "go": ["2020-07-01 12:00:00 +0200 CEST", "infinity"],
        "short": ["2020-07-01 18:00:00 CST"] * 2,
    }
    ten, result = datetime(2020, 7, 1, 10), run({"t": columns})
    assert result.tables["t"] == {
        "created": [ten] * 2,
        "go": [ten, None],
        "short": columns["short"],
    }
    assert result.told("t.short", "timezone") and result.told("without a zone", "t.created")

    china = {"timezone": "Asia/Shanghai"}
    found = run({"t": columns}, {"t": {"columns": {"short": china, "created": china}}}).tables["t"]
    assert found["short"] == [ten] * 2 and found["created"] == [ten.replace(hour=2), ten]
    with pytest.raises(InputError, match=r"t\.short: there is no timezone 'CST'"):
        run({"t": columns}, {"t": {"columns": {"short": {"timezone": "CST"}}}})


def test_declared_dates_that_are_stored_as_numbers(tmp_path):
    script = """CREATE TABLE t (s TIMESTAMP, ms DATETIME, j DATE, d DATE, odd DATE);
        INSERT INTO t VALUES (1609459200, 1609459200000, julianday('2021-01-01'), 20210101, 17),
            (1609459200, 0, NULL, NULL, 18);"""
    result = imported(sqlite_file(tmp_path / "a.db", script), tmp_path)
    day = datetime(2021, 1, 1)
    expected = {"s": [day, day], "odd": [17, 18]} | {c: [day, None] for c in ("ms", "j", "d")}
    assert result.tables["t"] == expected and times_of(result) == {"t": "s"}
    assert result.told("t.odd (declared as a date)")


def test_every_unread_date_is_named_and_nothing_else(run):
    dates = {
        "period": ["2021\u5e743\u6708"] * 5,
        "logged": ["4th Jan 2021"] * 5,
        "seen": range(1610000000, 1610000005),
        "SHIPDATE": [4200] * 5,
    }
    others = {"lap_time": ["1:27.452"] * 5, "year": [2021] * 5, "phone": [5082225200] * 5}
    result = run({"t": {"created": days(range(5)), **dates, **others}})
    (warning,) = result.warnings
    assert re.findall(r" t\.(\w+)", warning) == list(dates)


def test_late_dates_date_their_table_or_are_named(run):
    result = run(
        {
            "customers": {"id": range(4), "DEATHDATE": [*days([5, 9, 30]), ""]},
            "orders": {"customer_id": [0, 1] * 5, "placed": days(range(10))},
            "cancellations": {"customer_id": [1, 1], "cancelled_at": days([4, 8])},
        }
    )
    assert times_of(result) == {
        "customers": None,
        "orders": "placed",
        "cancellations": "cancelled_at",
    }
    assert result.told("customers.DEATHDATE", "can leak") and len(result.warnings) == 1


def test_placeholder_dates_are_no_times(run, tmp_path):
    created = [*days(range(7)), "0001-01-01", "9999-12-31", "9999-12-31"]
    result = run({"t": {"created": created, "valid_to": ["9999-12-31"] * 10}})
    assert result.tables["t"]["created"][6:] == [datetime(2021, 1, 7), None, None, None]
    assert result.record["test_timestamp"] == "2021-01-06"
    again = imported(tmp_path / "in", tmp_path, schema=tmp_path / "out/schema.yaml")
    assert again.tables == result.tables


def test_a_parent_dated_after_its_children(run):
    orders = {"customer_id": list(range(5)) * 2, "placed": days(range(10))}
    loaded = run({"customers": {"id": range(5), "created": days([99] * 5)}, "orders": orders})
    assert times_of(loaded)["customers"] is None and loaded.told("customers.created", "bulk load")
    late = run({"customers": {"id": range(5), "created": days(range(50, 55))}, "orders": orders})
    assert times_of(late)["customers"] is None and late.told("customers.created", "overwritten")
    chosen = run({}, {"customers": {"time": "created"}})
    assert times_of(chosen)["customers"] == "created" and chosen.told("100%", "customers.created")


def test_times_that_say_nothing_of_when_a_row_appeared_are_passed_over(run):
    result = run(
        {
            "agents": {"id": [1, 2], "hired": days([-900, -800])},
            "patients": {"id": [1, 2], "agent_id": [1, 2]},
            "visits": {"id": [1, 2], "patient_id": [1, 2], "day": days([10, 20])},
            "claims": {"visit_id": [1, 2], "onset": days([-50, 20]), "service": days([10, 20])},
        }
    )
    assert times_of(result) == {
        "agents": "hired",
        "patients": None,
        "visits": "day",
        "claims": "service",
    }


def test_a_shared_key_leads_to_the_table_that_holds_all_of_it(run):
    result = run(
        {
            "addresses": {"uid": range(7)},
            "members": {"uid": range(10)},
            "orders": {"id": range(20), "uid": list(range(10)) * 2},
        }
    )
    assert result.links("orders") == result.links("addresses") == {"uid": "members"}
    assert not result.links("members")


def test_keys_are_found_by_their_values(run):
    rng = random.Random(0)
    tokens = [uuid.UUID(int=rng.getrandbits(128)) for _ in range(12)]
    numbers = rng.sample(range(10**6, 10**7), 12)
    orders = {"buyer": tokens * 2, "item": numbers * 2, "sold_by": list(range(1, 13)) * 2}
    result = run(
        {
            "members": {"handle": tokens},
            "products": {"id": numbers},
            "staff": {"id": range(1, 13), "ReportsTo": ["", *[1] * 11]},
            "orders": {**orders, "quantity": [1, 2, 3] * 8},
        }
    )
    assert result.links("orders") == {"buyer": "members", "item": "products"}
    assert result.links("staff") == {"ReportsTo": "staff"}
    members = result.tables["members"]["handle__original"]
    assert [members[row] for row in result.tables["orders"]["buyer"]] == list(map(str, tokens * 2))
    assert result.told("orders.sold_by (its values fit staff)") and not result.told("quantity")


def test_what_is_no_key_stays_a_feature(run):
    result = run(
        {
            "ratings": {"id": range(1, 101)},
            "films": {
                "amount_paid": range(100),
                "rating": [1, 2, 3, 4] * 25,
                "ratings": range(1, 101),
            },
            "devices": {"start": days([1, 2])},
            "visits": {"start": days([1, 1])},
        }
    )
    for name in ("films", "devices", "visits"):
        assert not result.links(name) and not result.record["tables"][name]["primary_key"]
    assert result.told("films.rating (named like ratings")


def test_a_key_is_found_wherever_it_stands_and_a_score_is_none(run):
    result = run(
        {
            "exams": {"room": list("AB") * 5, "id_exam": range(10)},
            "roll": {"town": list("AB") * 5, "pupil_no": range(50, 60)},
            "grades": {
                "id": range(40),
                "id_exam": list(range(10)) * 4,
                "pupil_no": list(range(50, 60)) * 4,
                "grade": [1, 2, 3, 4] * 10,
            },
        }
    )
    assert result.links("grades") == {"id_exam": "exams", "pupil_no": "roll"}


def test_of_two_parents_the_values_choose_one_or_the_user_must(run):
    cards = {"gift_cards": {"card_id": range(30)}, "debit_cards": {"card_id": range(90)}}
    result = run({**cards, "swipes": {"card_id": list(range(30)) * 2}})
    assert result.links("swipes") == {"card_id": "gift_cards"} and not result.links("gift_cards")
    with pytest.raises(InputError, match=r"swipes\.card_id fits debit_cards, gift_cards equally"):
        run({**cards, "swipes": {"card_id": [1, 2, 2]}})


def test_an_identifier_with_many_values_is_no_quantity(run):
    serials = range(700_000, 701_500)
    columns = {"session_id": serials, "ticket_number": serials, "view_num": range(1500)}
    found = run({"t": {"id": range(1500), "cents": serials, **columns}}).tables["t"]
    assert found["session_id"] == found["ticket_number"] == list(map(str, serials))
    assert found["cents"] == list(serials) and found["view_num"] == list(range(1500))


def test_chinook_as_its_owner_would_have_it(real_data, tmp_path):
    result = imported(real_data / "sources/chinook/Chinook_Sqlite.sqlite", tmp_path)
    dated = {name: time for name, time in times_of(result).items() if time}
    assert dated == {"Employee": "HireDate", "Invoice": "InvoiceDate", "InvoiceLine": "InvoiceId"}
    assert result.links("Customer") == {"SupportRepId": "Employee"} and not result.warnings


def test_synthea_as_its_owner_would_have_it(real_data, tmp_path):
    kept = ("patients", "providers", "encounters", "claims", "devices", "conditions")
    folder = real_data / "sources/synthea"
    ignored = {f.stem: {"ignore": True} for f in folder.glob("*.csv") if f.stem not in kept}
    result = imported(folder, tmp_path, ignored)
    assert result.links("encounters") == {"PATIENT": "patients", "PROVIDER": "providers"}
    assert result.links("claims")["APPOINTMENTID"] == "encounters"
    assert times_of(result)["claims"] == "SERVICEDATE" and result.told("patients.DEATHDATE")
    assert result.record["tables"]["claims"]["column_types"]["DIAGNOSIS2"] == "categorical"
    assert not result.record["tables"]["devices"]["primary_key"]
