"""SQL that reads numbers and dates as people write them. What does not fit becomes NULL."""

from rdl_pemix.database.sql import literal, literals

# Never a real value, in any column.
CLEAR_MARKERS = ("\\N", "NULL", "null", "N/A", "n/a", "#N/A")
# Missing among numbers or dates, but possibly a value in text: NA is Namibia.
LIKELY_MARKERS = (
    *("", "NA", "na", "NaN", "nan", "NaT", "None", "none", "Null", "n.a.", "<NA>"),
    *("-", "--", "\u2013", "\u2014", "?", ".", "0000-00-00", "0000-00-00 00:00:00"),
)

NUMBER_LIKE = r"[^\pL\pN]{0,3}\d[\d.,'\pZ]*([eE][+-]?\d+)?[^\pL\pN]{0,3}"
DATE_LIKE = (
    r"(\pL+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    r"|\d\d?\.?[- ]\pL{3,9}\.?[- ]\d\d(\d\d)?|\pL{3,9}\.? \d\d?,? \d{4})(,?[ T]\d\d?:\d\d.*)?"
)

_NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_CLEAR_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", *_NAMED_DAYS)
_ORDERED_DAYS = {"dmy": ("%d/%m/%Y", "%d-%m-%Y"), "mdy": ("%m/%d/%Y", "%m-%d-%Y")}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_UNIX_UNITS = {"unix_s": 1e6, "unix_ms": 1e3}


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def plain_number(text: str, decimal: str) -> str:
    """The text with a decimal point and no grouping, if it is a number with this decimal mark."""
    group = "[" + ("," if decimal == "." else ".") + r"'\x{2019}\pZ]"
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"({digits}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity)"
    text = f"replace(trim({text}), '\u2212', '-')"
    bare = f"replace(regexp_replace({text}, {literal(group)}, '', 'g'), ',', '.')"
    return f"CASE WHEN {matches(text, f'[+-]?({number})')} THEN {bare} END"


def whole_number(plain: str) -> str:
    """Exact, and NULL where DuckDB's own cast would round."""
    digits = rf"regexp_extract({plain}, '^([+-]?\d+)(\.0*)?$', 1)"
    return f"TRY_CAST({digits} AS BIGINT)"


def timestamp(text: str, format: str | None) -> str:
    """UTC. Without a format, only spellings that have one meaning are read."""
    text = f"trim({text})"
    if format in _UNIX_UNITS:
        return f"TRY(make_timestamp(({text}::DOUBLE * {_UNIX_UNITS[format]})::BIGINT))"
    if format and format not in _ORDERED_DAYS:
        return f"try_strptime({text}, {literal(format)})::TIMESTAMP"
    days = _CLEAR_DAYS + _ORDERED_DAYS.get(format or "", ())
    formats = literals(day + clock for day in days for clock in _CLOCKS)
    # DuckDB reads 13/02/23 as a year too, so a year must have four digits.
    iso, year = matches(text, r"\d{4}-\d\d?-\d\d?([ T].*)?"), r"^\d{4}\D|[^\d:.]\d{4}\b|\.\d{4}\b"
    return f"""coalesce(CASE WHEN {iso} THEN TRY_CAST({text} AS TIMESTAMPTZ)::TIMESTAMP END, CASE
        WHEN regexp_matches({text}, {literal(year)}) THEN try_strptime({text}, [{formats}]) END)"""
