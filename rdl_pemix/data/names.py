"""What the names of tables and columns suggest."""

import re

_RUN_ON = re.compile(r"(.{2,}?)(datetime|timestamp|date|time|code|id)(\d*)")
_WHOLE_WORDS = re.compile(
    r"(update|candidate|mandate|validate|paid|valid|void|grid|fluid|liquid|solid|acid|bid|rapid"
    r"|humid|hybrid|covid|lipid|caid|roid|orchid|pyramid|uuid|guid|lifetime|overtime|runtime"
    r"|uptime|downtime|fulltime|parttime)$"
)
BIRTHS = {"dob", "birth", "born", "birthday", "birthdate"}
_CODE_WORDS = {"id", "uid", "code", "sku", "isbn", "zip", "version"}
_CODE_ENDINGS = {"key", "no", "nr", "ref"}  # alone, NO may be a gas
_CLASS_WORDS = {"id", "code", "type", "status", "category", "zip"}
_KEY_WORDS = {"uid", "uuid", "guid", "key", "ssn", "phone", "passport", "email", "iban"}
_SERIAL_WORDS = {"number", "num", "no", "nr", "ref", "serial"}


def words(name: str) -> list[str]:
    """
    >>> words("OwnerUserID"), words("order no.")
    (['owner', 'user', 'id'], ['order', 'no'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def name_parts(name: str) -> list[str]:
    """A name's words, also where capitals or small letters run them together.

    >>> name_parts("DEATHDATE"), name_parts("reasoncode2"), name_parts("amount_paid")
    (['death', 'date'], ['reason', 'code'], ['amount', 'paid'])
    """
    parts = words(name)
    if parts and not _WHOLE_WORDS.search(parts[-1]) and (match := _RUN_ON.fullmatch(parts[-1])):
        return [*parts[:-1], match[1], match[2]]
    return parts


def names_a_code(name: str) -> bool:
    """Whether a column's name says that its digits identify something, and measure nothing."""
    *first, last = name_parts(name) or [""]
    if last == "id" and words(name)[-1] != "id" and not name.isupper():
        return False  # Madrid
    return last in _CODE_WORDS or (bool(first) and last in _CODE_ENDINGS)


def is_code_name(name: str) -> bool:
    """Whether a column's name says that its whole numbers are categories."""
    return bool(_CLASS_WORDS.intersection(words(name)[-1:]))


def names_a_key(name: str) -> bool:
    """Whether a column's name says that each value belongs to one thing or person."""
    last = "".join(name_parts(name)[-1:])
    return last in _KEY_WORDS or (last == "id" and names_a_code(name))


def names_a_serial(name: str) -> bool:
    return bool(_SERIAL_WORDS.intersection(name_parts(name)[-1:]))


def squash(name: str) -> str:
    """The name in small letters, without separators."""
    return "".join(words(name))


def stems(table: str) -> list[str]:
    """What a table's singular might be, and last its name, squashed."""
    name = squash(re.sub(r"^(.*\.)?((tbl|dim|fact|t)_)?", "", table, flags=re.IGNORECASE))
    name = name.replace("people", "persons").replace("children", "childs")
    singulars = [re.sub("ies$", "y", name), name.removesuffix("s"), name.removesuffix("es")]
    return [*dict.fromkeys(singular for singular in singulars if singular != name), name]


def singular(table: str) -> str:
    """What one row of a table is called.

    >>> [singular(name) for name in ("orders", "deliveries", "addresses", "status", "Invoice")]
    ['order', 'delivery', 'address', 'status', 'Invoice']
    """
    if table.endswith("ies") and not table.endswith(("movies", "series")):
        return f"{table[:-3]}y"
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<![su])s$", "", table)
