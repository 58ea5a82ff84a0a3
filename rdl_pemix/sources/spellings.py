"""SQL that reads numbers and dates as people write them. What does not fit becomes NULL."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import compress

from rdl_pemix.data.sql import Workspace, literal, literals, stacked

# Never a real value, in any column.
CLEAR_MARKERS = ("\\N", "NULL", "null", "N/A", "n/a", "#N/A")
# Missing among numbers or dates, but possibly a value in text: NA is Namibia.
LIKELY_MARKERS = (
    *("", "NA", "na", "NaN", "nan", "NaT", "None", "none", "Null", "n.a.", "<NA>"),
    *("-", "--", "\u2013", "\u2014", "?", ".", "0000-00-00", "0000-00-00 00:00:00"),
)

ENDLESS = "-?infinity"  # as Postgres writes an open end

# These three are matched in Python: DuckDB takes longer to compile them than to scan a sample.
_WORD = r"[^\W\d_]"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR = r"(19|20)\d\d"
NUMBER_LIKE = r"[\W_]{0,3}\d[\d.,'\s]*([eE][+-]?\d+)?[\W_]{0,3}"
DATE_LIKE = (
    rf"({_WORD}+,? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?\.?[- ]{_WORD}{{3,9}}\.?[- ]\d\d(\d\d)?|{_WORD}{{3,9}}\.? \d\d?,? \d{{4}})"
    r"(,?[ T]\d\d?:\d\d.*)?"
)
ROUGH_DATE = "|".join(  # read only with a format
    [
        rf"{_YEAR}([-/](0[1-9]|1[0-2])|[- ]?[QW]\d\d?)",  # 2023-01, 2023-Q1
        rf"(\d\d?[-/]|Q\d[- ]){_YEAR}|{_MONTH}-\d\d",  # 01/2023, Jan-23
        rf"{_YEAR}(-?\d\d){{2}}[T_ -]\d\d.*",  # 20230101T1030
        rf"{_YEAR}[-/ ]{_MONTH}([-/ ]\d.*)?|{_YEAR}\u5e74.*|/Date\(\d+.*",
        # as in logs
        rf"({_WORD}+,? )?(\d\d?[a-z]*[-/ ]?)?{_MONTH}[-+/., \d:sthnrdA-Z]*{_YEAR}([: ,].*)?",
    ]
)

UNIT = r"[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CAD|AUD"
ZONED = r".*:\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?( \pL+)?|UTC|GMT.*|[A-Z]{2,3}T|\pL+/.*)"
# CST, IST and BST each name several zones, of which DuckDB would pick one.
_ABBREVIATION = r" [A-Z]{2,3}T$"
_CLEAR_ABBREVIATION = r" (GMT|EST|MST|PST|HST|JST|WET|CET|EET)$"

_NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_CLEAR_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *_NAMED_DAYS)
_ORDERED_DAYS = {
    None: ("%d.%m.%Y",),
    "dmy": ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"),
}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_RARER_DAYS = (
    *("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d.%m.%y", "%m.%d.%y", "%y.%m.%d", "%d-%b-%y", "%d %b %y"),
    *("%Y-%b-%d", "%Y/%b/%d", "%Y %b %d", "%d/%b/%Y", "%d%b%Y", "%Y%m%d"),
    *("%a, %d %b %Y", "%a %d %b %Y", "%a, %b %d, %Y", "%a %b %d %Y"),
    *("%A, %B %d, %Y", "%A, %d %B %Y", "%Y\u5e74%m\u6708%d\u65e5"),
)
_RARER_CLOCKS = (
    *(" %H:%M:%S %z", " %H:%M:%S GMT", ":%H:%M:%S", ":%H:%M:%S %z"),
    *("T%H%M", "T%H%M%S", "T%H%M%SZ"),
)
_PERIODS = ("month", "quarter", "week")
_RARER_FORMATS = (
    *(day + clock for day in _RARER_DAYS for clock in _CLOCKS + _RARER_CLOCKS),
    *(f"%a %b %d %H:%M:%S {zone}%Y" for zone in ("", "%z ", "UTC ")),
    *_PERIODS,
)
_UNIX_UNITS = {"unix_s": 1e6, "unix_ms": 1e3, "unix_us": 1, "unix_ns": 1e-3}
_JULIAN_1970 = 2440587.5
_EXCEL_1970 = 25569
_MONTHS = ("%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b-%y", "%b-%Y", "%b %Y", "%B %Y", "%Y-%b", "%Y %b")
_FIRST_YEAR = 1800
_YEARS_AHEAD = 10

_NUMBER = "nullif(TRY_CAST(v AS DOUBLE), 0)"
# The ranges do not overlap. Unix times run from 1973 to 2100.
_RANGES = {
    "excel": (32_874, 51_136),  # 1990 to 2040
    "month": (1990_01, 2040_01),
    "julian": (2_378_496, 2_524_594),
    "%Y%m%d": (1800_01_01, 2200_01_01),
    "unix_s": (1e8, 4.2e9),
    "unix_ms": (1e11, 4.2e12),
    "%Y%m%d%H%M%S": (1800e10, 2200e10),
    "unix_us": (1e14, 4.2e15),
    "unix_ns": (1e17, 4.2e18),
}


def matches(text: str, pattern: str) -> str:
    """SQL for whether the whole of `text` matches the regular expression `pattern`."""
    return f"regexp_full_match({text}, {literal(pattern)})"


def plain_number(text: str, decimal: str) -> str:
    """The text with a decimal point and no grouping, if it is a number with this decimal mark."""
    group = "[" + ("," if decimal == "." else ".") + r"'\x{2019}\pZ]"
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"({digits}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity)"
    text = f"replace(trim({text}), '\u2212', '-')"
    bare = f"replace(regexp_replace({text}, {literal(group)}, '', 'g'), ',', '.')"
    return f"CASE WHEN {matches(text, f'[+-]?({number})')} THEN {bare} END"


def without_unit(text: str, unit: str | None) -> str:
    """The text without a currency or the like, and with an accountant's (3) as -3."""
    if not unit:
        return text
    pattern = literal(rf"\pZ*{re.escape(unit)}\pZ*")
    bare = f"regexp_replace({text}, {pattern}, '')"
    return rf"regexp_replace({bare}, '^\((.*)\)$', '-\1')"


def whole_number(plain: str) -> str:
    """SQL for a `plain_number` as an exact integer, and NULL where DuckDB's cast would round."""
    digits = rf"regexp_extract({plain}, '^([+-]?\d+)(\.0*)?$', 1)"
    return f"TRY_CAST({digits} AS BIGINT)"


def timestamp(text: str, format: str | None, zone: str | None = None) -> str:
    """SQL for the time in UTC that `text` spells. `zone` is that of values that give no offset.

    Without a `format`, only spellings that have one meaning are read, and d.m.Y.
    """
    text = f"trim({text})"
    if format in _UNIX_UNITS:
        return f"TRY(make_timestamp(({text}::DOUBLE * {_UNIX_UNITS[format]})::BIGINT))"
    if format == "excel":
        return f"TRY(epoch_ms(((({text}::DOUBLE - {_EXCEL_1970}) * 86400)::BIGINT) * 1000))"
    if format in _PERIODS:
        return _end_of_period(text, format)
    if format == "julian":
        return f"TRY(epoch_ms((({text}::DOUBLE - {_JULIAN_1970}) * 86400000)::BIGINT))"
    if format in _RANGES:  # a NULL makes pandas write 20230131.0
        text = rf"regexp_replace({text}, '\.0$', '')"
    if format and format not in _ORDERED_DAYS:
        parsed = f"try_strptime({text}, {literal(format)})::TIMESTAMP"
        return parsed if "%z" in format.lower() else from_zone(parsed, zone)
    if zone:
        bare = f"regexp_replace({text}, {literal(_ABBREVIATION)}, '')"
        text = f"CASE WHEN ends_with({text}, ' GMT') THEN {text} ELSE {bare} END"
        parsed = timestamp(text, format)
        return f"CASE WHEN {matches(text, ZONED)} THEN {parsed} ELSE {from_zone(parsed, zone)} END"
    days = _CLEAR_DAYS + _ORDERED_DAYS[format]
    formats = literals(day + clock for day in days for clock in _CLOCKS)
    # DuckDB takes no space before an offset, and no zone's name after one.
    tight = rf"regexp_replace({text}, '(:\d\d(?:\.\d+)?) ?([+-]\d\d(?::?\d\d)?)( \pL+)?$', '\1\2')"
    clear = (
        f"(NOT regexp_matches({tight}, {literal(_ABBREVIATION)}) "
        f"OR regexp_matches({text}, {literal(_CLEAR_ABBREVIATION)}))"
    )
    # DuckDB reads 13/02/23 as a year too, so a year must have four digits.
    iso = matches(text, rf"\d{{4}}-\d\d?-\d\d?([ T].*)?|{ENDLESS}")
    year = r"^\d{4}\D|[^\d:.]\d{4}\b|\.\d{4}\b"
    return f"""coalesce(
        CASE WHEN {iso} AND {clear} THEN TRY_CAST({tight} AS TIMESTAMPTZ)::TIMESTAMP END, CASE
        WHEN regexp_matches({text}, {literal(year)}) THEN try_strptime({text}, [{formats}]) END)"""


def _end_of_period(text: str, period: str) -> str:
    """The last second of a month, quarter or ISO week, since its row is not known before that."""
    year = rf"regexp_extract({text}, '\d{{4}}')"
    if period == "month":
        dashed = rf"regexp_replace({text}, '^(\d{{4}})(\d\d)(\.0)?$', '\1-\2')"
        start = f"try_strptime({dashed}, [{literals(_MONTHS)}])"
    elif period == "quarter":
        quarter = rf"regexp_extract({text}, 'Q([1-4])\b', 1)"
        start = f"TRY(make_date({year}::INTEGER, 3 * {quarter}::INTEGER - 2, 1))"
    else:
        week = rf"regexp_extract({text}, 'W(\d\d?)$', 1)"
        start = f"try_strptime({year} || ' ' || {week} || ' 1', '%G %V %u')"
    return f"({start} + INTERVAL 1 {period} - INTERVAL 1 second)"


def from_zone(local: str, zone: str | None) -> str:
    """The UTC time of a TIMESTAMP that was read off a clock in `zone`."""
    return f"timezone({literal(zone)}, {local})::TIMESTAMP" if zone else local


def rarer_date_formats(space: Workspace, cells: str, example: str) -> dict[str, tuple[date, date]]:
    """The less usual patterns that read all the text `cells`, as v, each with the first and last
    day that it finds. `example` is one of the cells."""
    if re.fullmatch(r"\d+\.\d+\.\d+", example) and len(example) < len("01.02.23"):
        return {}  # a version
    tries = ", ".join(f"{timestamp(literal(example), f)} IS NOT NULL" for f in _RARER_FORMATS)
    found = {}
    for format in compress(_RARER_FORMATS, space.row(f"SELECT {tries}")):
        days = f"SELECT ({timestamp('v', format)})::DATE AS d FROM (SELECT DISTINCT v FROM {cells})"
        fits, first, last = space.row(f"SELECT count(d) = count(*), min(d), max(d) FROM ({days})")
        # %Y reads 23 as the year 23, and %y reads a birth in 55 as 2055.
        is_far = fits and "%y" in format and last.year > date.today().year + _YEARS_AHEAD
        if fits and first.year >= _FIRST_YEAR and not is_far:
            found[format] = (first, last)
    return found


def numeric_date_formats(
    space: Workspace, relation: str, columns: Sequence[str]
) -> dict[str, str | None]:
    """For each of the `columns` that has a value: the format under which all its numbers but 0 are
    plausible dates, if any. The columns are of one type."""
    ends = space.by_column(columns, f"min({_NUMBER}), max({_NUMBER})", stacked(relation, columns))
    return {c: _format(space, stacked(relation, [c]), *ends[c]) for c in ends}


def _format(space: Workspace, cells: str, low: float | None, high: float) -> str | None:
    for format, (start, end) in _RANGES.items():
        if low is None or not start <= low <= high <= end:
            continue
        moment = timestamp(f"{_NUMBER}::BIGINT::VARCHAR", format)
        is_whole = (
            f"bool_and({_NUMBER} % 1 = 0)" if format[0] == "%" or format in _PERIODS else "true"
        )
        if space.value(f"SELECT count({moment}) = count({_NUMBER}) AND {is_whole} FROM {cells}"):
            return format
    return None
