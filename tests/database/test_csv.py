"""CSV files as people save them: the clean result, or a message that names the cause."""

from datetime import datetime

import pyarrow.parquet as pq
import pytest
import yaml

import rdl_pemix
from rdl_pemix import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
CLEAN = "id,name,price,day\n1,Zoë,1234.5,2023-02-01\n2,Bo,0.25,2023-02-13\n3,Cy,,2023-03-01\n"
ROWS = {
    "name": ["Zoë", "Bo", "Cy"],
    "price": [1234.5, 0.25, None],
    "day": [datetime(2023, 2, 1), datetime(2023, 2, 13), datetime(2023, 3, 1)],
    "id__original": [1, 2, 3],
}


@pytest.fixture
def read(tmp_path):
    def run(content, table=None, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        if table:
            options["schema"] = tmp_path / "given.yaml"
            options["schema"].write_text(yaml.safe_dump({"tables": {"t": table}}))
        out = tmp_path / "out"
        record = rdl_pemix.import_database(tmp_path / "t.csv", out, overwrite=True, **options)
        run.changes = {change["what"]: change["count"] for change in record["changes"]}
        return pq.read_table(out / "db" / "t.parquet").to_pydict()

    return run


def with_days(*days):
    return "id,name,price,day\n1,Zoë,1234.5,{}\n2,Bo,0.25,{}\n3,Cy,,{}\n".format(*days)


def one_column(values, delimiter=","):
    return f"id{delimiter}x\n" + "".join(f"{i}{delimiter}{v}\n" for i, v in enumerate(values))


SAME = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "european thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "blank lines": CLEAN.replace("\n2", "\n\n\n2") + "\n\n",
    "a line of spaces": CLEAN.replace("\n2", "\n   \n2"),
    "rows of delimiters": CLEAN.replace("\n2", "\n,,,\n2") + ",,,\n",
    "repeated header": CLEAN.replace("\n3", "\nid,name,price,day\n3"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "pandas index": "," + CLEAN.replace("\n", "\n9,", 3),
    **{
        marker: CLEAN.replace(",,", f",{marker},") for marker in ("\\N", "NA", "N/A", "NULL", "NaN")
    },
    "day first": with_days("01/02/2023", "13/02/2023", "01/03/2023"),
    "month first": with_days("2/1/2023", "2/13/2023", "3/1/2023"),
    "dotted": with_days("01.02.2023", "13.02.2023", "01.03.2023"),
    "with a clock": with_days("01/02/2023 00:00", "13/02/2023 12:00 AM", "01/03/2023 00:00:00"),
    "a comment": "# by Ann, for Bo, v2\n" + CLEAN,
    "month names": with_days("1 Feb 2023", '"February 13, 2023"', "01-MAR-2023"),
    "zones": with_days("2023-02-01T01:00:00+01:00", "2023-02-13T00:00:00Z", "2023/03/01"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table_saved_another_way(read, name):
    assert read(SAME[name]) == {"id": [0, 1, 2], **ROWS}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Exported by finance\n", "line 5 does not fit the header's 4 columns"),
        (CLEAN + "4,Di,1,2023-04-01,extra\n", "line 5 does not fit"),
        ("Title\n" + CLEAN.replace("Bo,", ""), "line 4 does not fit"),
        (CLEAN.replace("Bo", '"Bo'), "does not fit"),
        (CLEAN + "Total,,1234.75,\n", "ends in a 'Total' row"),
        (CLEAN.split("\n", 1)[1], "line 1 should name the columns"),
        ("1;2,5\n2;3,5\n", "should name the columns"),
        (CLEAN.replace("price", "Name"), "2 columns named 'name'"),
        (CLEAN.replace("price", ""), "column 3 holds values but has no name"),
        ("", "no header row"),
        (CLEAN.encode("latin-1"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (with_days("01/02/2023", "03/02/2023", "01/03/2023"), "'01/02/2023'.*--date-order"),
        (with_days("01/02/23", "13/02/2023", "01/03/2023"), "'01/02/23'.*give it a format"),
        ("name,amount\na,1\nb,2\nTotal,3\n", "ends in a 'Total' row"),
        (one_column(["1.234", "950"], "\t"), "'1.234'.*--decimal"),
        (with_days("13/02/2023", "02/13/2023", "01/03/2023"), "1 of its 3 values cannot be"),
        (with_days("2023-02-01", "2023-02-30", "2023-03-01"), "such as '2023-02-30'"),
        (one_column(["1.234", "5.678"], ";"), "'1.234'.*--decimal"),
        (one_column(['"1,234"', "5"]), "'1,234'.*--decimal"),
        (",".join(f"c{i}" for i in range(1001)), "1,001 columns, and the limit is 1,000"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
    assert [file.name for file in tmp_path.iterdir()] == ["t.csv"]


def test_options_settle_what_the_file_leaves_open(read):
    assert read(CLEAN.encode("cp1252"), encoding="cp1252")["name"][0] == "Zoë"
    assert read(CLEAN.encode("utf-16"), encoding="utf-16")["name"][0] == "Zoë"
    assert read(one_column(["1.234"], ";"), decimal=",")["x"] == [1234]
    assert read(one_column(["1.234"], ";"), decimal=".")["x"] == [1.234]
    assert read(one_column(["01/02/2023"]), date_order="mdy")["x"] == [datetime(2023, 1, 2)]
    assert read("2020,2021\n1,2\n", {"skip_lines": 0})["2021"] == [2]


@pytest.mark.parametrize(
    ("text", "format"),
    [("13/02/23", "%d/%m/%y"), ("20230213", "%Y%m%d"), ("1676246400", "unix_s")],
)
def test_a_format_reads_any_other_date(read, text, format):
    table = {"columns": {"x": {"type": "timestamp", "format": format}}}
    assert read(one_column([text]), table)["x"] == [datetime(2023, 2, 13)]


@pytest.mark.parametrize(
    ("name", "text", "moment"),
    [
        ("order_date", "44970.5", datetime(2023, 2, 13, 12)),
        ("month", "202302", datetime(2023, 2, 28, 23, 59, 59)),
        ("x", "2024-02", datetime(2024, 2, 29, 23, 59, 59)),
        ("x", "Nov-23", datetime(2023, 11, 30, 23, 59, 59)),
        ("x", "Q4 2023", datetime(2023, 12, 31, 23, 59, 59)),
        ("x", "2023-W01", datetime(2023, 1, 8, 23, 59, 59)),
        ("lap_time", "44970", 44970),
        ("x", "202302", 202302),
    ],
)
def test_a_spreadsheets_day_is_read_and_a_period_is_known_at_its_end(read, name, text, moment):
    assert read(f"id,{name}\n1,{text}\n")[name] == [moment]


def test_a_number_that_is_no_date_is_no_time(read):
    with pytest.warns(DataWarning, match=r"t\.order_date \(named like a time"):
        read("id,order_date\n1,970\n")
    with pytest.raises(InputError, match=r"t\.order_date has type integer.*format"):
        read("id,order_date\n1,970\n", {"time": "order_date"})


@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        ("1", "1.6", 1.6),
        ("1234", "01234", "01234"),
        ("1", "9007199254740993", 9007199254740993),
        ("1", "12345678901234567890123", "12345678901234567890123"),
        ("2023-01-01", "2023-01-01 10:30:00", datetime(2023, 1, 1, 10, 30)),
    ],
)
def test_a_surprise_in_the_last_row_is_kept(read, usual, last, expected):
    assert read(one_column([usual] * 25_000 + [last]))["x"][-1] == expected


def test_columns_that_are_read_together_keep_their_own_types_and_nulls(read):
    # Each column's text and value: in the first 6,000 rows, and then in the last one.
    columns = {
        "whole": (("12", 12), ("NA", None)),
        "k": (("12", 12.0), ("12.5", 12.5)),
        "v": (("$3", 3.0), ("$4.50", 4.5)),
        "fits": (("1" * 19, int("1" * 19)), (str(2**63 - 1), 2**63 - 1)),
        "too_long": ((str(2**63 - 1), str(2**63 - 1)), (str(2**63), str(2**63))),
        "padded": (("17", "17"), ("07", "07")),
        "late": (("", None), ("5", 5)),
        "flag": (("true", True), ("false", False)),
        "no_flag": (("true", "true"), ("maybe", "maybe")),
        "country": (("DE", "DE"), ("NA", "NA")),
    }
    rows = [[cells[i == 6000][0] for cells in columns.values()] for i in range(6001)]
    lines = [["id", *columns], *([str(i), *row] for i, row in enumerate(rows))]

    found = read("\n".join(map(",".join, lines)))

    for name, ((_, usual), (_, last)) in columns.items():
        assert found[name] == [usual] * 6000 + [last], name
        assert last is None or type(found[name][-1]) is type(last), name


@pytest.mark.parametrize("odd", ["twelve", "$12", "12%", "007"])
def test_a_number_column_that_stays_text_says_why(read, odd):
    with pytest.warns(DataWarning, match="looks numeric") as caught:
        assert read(one_column(["1", "2", "3", odd]))["x"] == ["1", "2", "3", odd]
    assert repr(odd) in str(caught[0].message)


def test_a_declared_type_never_loses_a_value_silently(read):
    with pytest.raises(InputError, match=r"t\.x is read as integer.*such as '1\.6'"):
        read(one_column(["1", "1.6"]), {"columns": {"x": "integer"}})
    table = {"columns": {"x": {"type": "number", "nulls": ["twelve", -999]}}}
    assert read(one_column(["1", "twelve", "-999"]), table)["x"] == [1, None, None]
    assert read.changes["NULL markers read as NULL"] == 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["NA", "DE", "\\N"], ["NA", "DE", None]),
        (['""', "", "a"], ["", None, "a"]),
        (['""', "1"], [None, 1]),
        (["F", "F"], ["F", "F"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1.5", "inf", "-1e3"], [1.5, None, -1000]),
        (
            ['"a, ""b""\nc"', "=1+1", "'); DROP TABLE t; --"],
            ['a, "b"\nc', "=1+1", "'); DROP TABLE t; --"],
        ),
    ],
)
def test_values(read, values, expected):
    assert read(one_column(values))["x"] == expected


def test_another_column_settles_the_decimal_mark(read):
    found = read("id;price;count\n1;0,5;1.500\n")
    assert (repr(found["price"]), repr(found["count"])) == ("[0.5]", "[1500]")


def test_what_only_resembles_a_comment_or_a_total_is_kept(read):
    assert read("#brand,shops\nEsso,1\nShell,2\nTotal,7\n") == {
        "#brand": ["Esso", "Shell", "Total"],
        "shops": [1, 2, 7],
    }


def test_a_columns_name_does_not_reach_into_another_columns_type(read):
    found = read("v,zip,at\n230,12345,2023-01-01 3:00 PM\n,01234,\n")
    assert (found["zip"], found["at"][0]) == (["12345", "01234"], datetime(2023, 1, 1, 15))


@pytest.mark.parametrize("value", ["1.2.10", "13/02/55"])
def test_what_may_be_a_date_stays_text_with_a_warning(read, value):
    with pytest.warns(DataWarning, match="may be dates"):
        assert read(one_column([value]))["x"] == [value]


def test_a_code_in_a_column_once_typed_as_integer_is_pointed_out(read):
    with pytest.warns(DataWarning, match="'01067' lose their leading zeros"):
        read(one_column(["12345", "01067"]), {"columns": {"x": "integer"}})


def test_what_is_dropped_is_counted(read):
    read("Report,,,\n" + CLEAN + ",,,\n,,,\n", {"drop": ["name"]})
    assert read.changes["lines above the header skipped"] == 1
    assert read.changes["empty rows dropped"] == 2
    assert read.changes["values dropped with their column"] == 3


def test_delimited_tags_become_lists(read):
    table = {"columns": {"x": {"type": "tags", "separator": "|"}}}
    assert read(one_column(["a| b", "", '""']), table)["x"] == [["a", "b"], None, []]


def test_stray_quotes_swallow_no_row_and_prose_stays_one_cell(read):
    names = ["bolt", '"special', "nut", 'pipe 3"', "washer"]
    assert read(one_column(names))["x"] == names
    letter = "Dear Bo\nthanks, Ann"  # one comma for its line end, as two rows would have
    assert read(one_column(["bolt", f'"{letter}"', "nut"]))["x"] == ["bolt", letter, "nut"]
    with pytest.raises(InputError, match="whole rows"):
        read(one_column([*names, '"bolts, long"']))


def test_a_stray_word_among_numbers_is_null_but_a_class_is_kept(read, tmp_path):
    weights = [n / 4 for n in range(80)]
    content = one_column([*weights, "pending", "NA"])
    with pytest.warns(DataWarning, match=r"t\.x \('pending'\)"):
        assert read(content)["x"] == [*weights, None, None]
    assert read(content, schema=tmp_path / "out/schema.yaml")["x"] == [*weights, None, None]
    rdl_pemix.impute(tmp_path / "t.csv", tmp_path / "filled.csv")
    assert "80,pending" in (tmp_path / "filled.csv").read_text()

    floors = ["1", "2", "3", "ground"] * 30
    assert read(one_column(floors))["x"] == floors
