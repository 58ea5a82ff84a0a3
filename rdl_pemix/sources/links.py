"""Foreign keys that nobody declared, from the names of columns and samples of their values."""

from collections.abc import Mapping
from typing import NamedTuple

from rdl_pemix.data import sql
from rdl_pemix.data.names import name_parts, names_a_code, squash, stems, words
from rdl_pemix.data.sql import Workspace, alike, literal, literals, quote, stacked
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.sources.schema_file import ForeignKey, key_columns
from rdl_pemix.sources.source import Source

KEY_WORDS = ("id", "key", "code", "no", "number", "uuid")

_SAMPLED = 1000
_LONGEST_KEY = 64
_SELF_WORDS = ("parent", "manager", "supervisor", "referrer")
_SELF_NAMES = ("reportsto", "boss", "manager", "supervisor", "parent")
_MIN_FOUND = 0.5  # of a proposed foreign key's values
_TOKEN_LENGTH = 16  # values this long, such as UUIDs, do not coincide by chance
_CHANCE = 0.001

# How strongly a name points at a table; a longer match is higher.
_BARE_NAME = 1
_KEYS_NAME = 2


def as_text(value: str, kind: str) -> str:
    """SQL for a key's value as text, in which 7.0 and 7 agree."""
    text = f"{value}::VARCHAR"
    return rf"regexp_replace({text}, '\.0$', '')" if sql.is_float(kind) else text


def names_table(column: str, table: str) -> bool:
    """Whether a column is named after a table.

    >>> names_table("userId", "users"), names_table("id_user", "users"), names_table("id", "users")
    (True, True, False)
    """
    return squash(column).startswith(tuple(stems(table))) or _subject(column) in stems(table)


class Overlap(NamedTuple):
    """How much of one column's sample stands in another column."""

    table: str
    column: str
    sampled: int
    found: int
    length: float  # of the values found, on average
    low: int | None  # the least and greatest of them, if they are all integers
    high: int | None


class Samples:
    """Of the columns that could be keys or codes: integers, whole floats and short text."""

    def __init__(self, space: Workspace, views: Mapping[str, str]) -> None:
        self.space = space
        self.views = views
        self.relation = ""

    def _take(self) -> str:
        relation = self.space.create(
            "TABLE", "SELECT '' AS tab, '' AS col, '' AS v, 0 AS n LIMIT 0"
        )
        for name, view in self.views.items():
            types = self.space.types(view)
            for columns in alike(types, types.get):
                kind = types[columns[0]]
                if kind == "DOUBLE":
                    cells = stacked(view, columns)
                    whole = self.space.by_column(columns, "bool_and(v % 1 = 0)", cells)
                    columns = [column for column in columns if whole.get(column) == [True]]
                if kind not in ("BIGINT", "DOUBLE", "VARCHAR") or not columns:
                    continue
                distinct = f"""SELECT DISTINCT k, v FROM {stacked(view, columns)}
                    WHERE strlen(v::VARCHAR) <= {_LONGEST_KEY}"""
                samples = f"""SELECT [{literals(columns)}][k + 1] AS col,
                    min_by(v, hash(v), {_SAMPLED}) AS s FROM ({distinct}) GROUP BY k"""
                self.space.connection.execute(
                    f"""INSERT INTO {relation}
                        SELECT {literal(name)}, col, {as_text("v", kind)}, n
                        FROM (SELECT col, unnest(s) AS v, len(s) AS n FROM ({samples}))"""
                )
        return relation

    def found_in(self, name: str, column: str) -> list[Overlap]:
        """The other columns, of any table, that share values with this one."""
        self.relation = self.relation or self._take()
        view = self.views[name]
        value = as_text(f"c.{quote(column)}", self.space.types(view)[column])
        number = "TRY_CAST(v AS HUGEINT)"
        ends = (
            f"CASE WHEN count({number}) = count(*) THEN {end}({number}) END"
            for end in ("min", "max")
        )
        rows = self.space.rows(
            f"""SELECT tab, col, min(n), count(*), avg(length(v)), {", ".join(ends)}
                FROM {self.relation} SEMI JOIN (SELECT {value} AS v FROM {view} c) USING (v)
                WHERE (tab, col) <> ({literal(name)}, {literal(column)})
                GROUP BY ALL ORDER BY ALL"""
        )
        return [Overlap(*row) for row in rows]


class _Match(NamedTuple):
    found: float  # the share of the column's values that are in the parent
    spread: float  # how many parents they name, of as many as they could
    named: int  # how many parents they name


class Links:
    """Adds foreign keys to a schema whose primary keys and declared keys are settled."""

    def __init__(self, source: Source, views: Mapping[str, str], samples: Samples) -> None:
        self.space = source.space
        self.views = views
        self.samples = samples
        self.schemas = {name: source.schema.table(name) for name in views}
        self.types = {name: self.space.types(view) for name, view in views.items()}
        self.rows = {n: self.space.value(f"SELECT count(*) FROM {v}") for n, v in views.items()}
        self.keys = {
            n: s.primary_key[0] for n, s in self.schemas.items() if len(s.primary_key) == 1
        }
        self.doubted: dict[tuple[str, str], str] = {}  # named like keys, and why they are none

    def propose(self, names: list[str], unnamed: list[str]) -> None:
        """Link the tables `names`. Those in `unnamed` take their first column as primary key, if
        some column turns out to hold its values."""
        for name in names:
            for column in self._unlinked(name):
                if parent := self._by_name(name, column):
                    self._link(name, column, parent)
        for name in unnamed:
            first = next(iter(self.types[name]))
            if first in self._unlinked(name):
                self.keys[name] = first
        possible = self._by_values(names)
        loose = []
        for name in names:
            for column in self._features(name):
                parents = possible.get((name, column))
                named = self._is_named_like_a_key(name, column)
                if doubt := self.doubted.get((name, column)):
                    loose.append(f"{name}.{column} ({doubt})")
                elif parents or named:
                    hint = f" (its values fit {' or '.join(parents)})" if parents else ""
                    loose.append(f"{name}.{column}{hint}")
        if loose:
            warn(
                f"These look like keys, but are linked to no table: {listed(loose)}. If they are "
                "keys, add them to foreign_keys in the schema file, or give them a table of their "
                "own with `import --entity COLUMN`."
            )

    def _unlinked(self, name: str) -> list[str]:
        taken = key_columns([], self.schemas[name].foreign_keys)
        return [column for column in self.types[name] if column not in taken]

    def _features(self, name: str) -> list[str]:
        return [c for c in self._unlinked(name) if c not in self.schemas[name].primary_key]

    def _is_named_like_a_key(self, name: str, column: str) -> bool:
        """And has several values, so that a link would tell rows apart."""
        is_amount = self.types[name][column] == "DOUBLE" and not names_a_code(column)
        if is_amount or name_parts(column)[-1:] not in (["id"], ["key"]):
            return False
        query = f"SELECT min(c.{quote(column)}) < max(c.{quote(column)}) FROM {self.views[name]} c"
        return bool(self.space.value(query))

    def _link(self, name: str, column: str, parent: str) -> None:
        self.schemas[parent].primary_key = [self.keys[parent]]
        key = ForeignKey(columns=[column], parent=parent, parent_columns=[self.keys[parent]])
        self.schemas[name].foreign_keys = [*self.schemas[name].foreign_keys, key]

    def _by_name(self, name: str, column: str) -> str | None:
        """Of the tables that the name fits best, the one that holds most of the values."""
        ranks = {parent: self._rank(name, column, parent) for parent in self.keys}
        complaint = None
        for rank in sorted(set(ranks.values()) - {0}, reverse=True):
            matches = {p: self._match(name, column, p) for p in ranks if ranks[p] == rank}
            best = max(match.found for match in matches.values())
            tied = [parent for parent, match in matches.items() if match.found == best]
            parent = max(tied, key=lambda p: (_schema_of(p) == _schema_of(name), self._standing(p)))
            is_own_key = self.keys.get(name) == column
            if is_own_key and rank == _KEYS_NAME and best < 0.9:
                continue  # two tables that merely call their keys alike
            if best < _MIN_FOUND:
                complaint = complaint or f"only {best:.0%} of its values are in {parent}"
            elif rank == _BARE_NAME and self._is_amount(name, column, parent, matches[parent]):
                complaint = complaint or f"named like {parent}, but may be amounts or grades"
            else:
                return self._among_rivals(name, column, parent, tied, matches[parent])
        if complaint:
            self.doubted[name, column] = complaint
        return None

    def _is_amount(self, name: str, column: str, parent: str, match: _Match) -> bool:
        """A rating of 1 to 5 is found among the ids of any table of ratings."""
        is_bare = parent != name and self.types[name][column] != "VARCHAR"
        return is_bare and match.spread < 0.1

    def _standing(self, name: str) -> tuple[bool, int, int, str]:
        """Of tables that share a key, the greatest is its home, and the others extend it."""
        return names_table(self.keys[name], name), self.rows[name], len(self.types[name]), name

    def _are_kinds(self, column: str, *tables: str) -> bool:
        """Whether the tables hold different kinds of what a column names, each with ids of its
        own, as bank_accounts and web_accounts do for account_id."""
        subject = _subject(column)
        return bool(subject) and all(
            not names_table(column, table) and any(s.endswith(subject) for s in stems(table))
            for table in tables
        )

    def _among_rivals(
        self, name: str, column: str, parent: str, tied: list[str], match: _Match
    ) -> str:
        """The greatest table, `parent`, unless the values keep to the ids of a smaller one."""
        rivals = [
            other
            for other in tied
            if other != parent
            and _schema_of(other) == _schema_of(parent)
            and self._standing(other)[0] == self._standing(parent)[0]
        ]
        if not rivals or self.keys.get(name) == column:
            return parent
        smallest, *larger = sorted([parent, *rivals], key=self.rows.__getitem__)
        chance = (self.rows[smallest] / max(self.rows[larger[0]], 1)) ** match.named
        if chance < _CHANCE:
            parent = smallest
        elif self._are_kinds(column, parent, *rivals):
            raise InputError(
                f"{name}.{column} fits {listed(sorted([parent, *rivals]))} equally, by name and "
                f"by value. Name its parent under the foreign_keys of {name} in the schema file."
            )
        others = [other for other in (smallest, *larger) if other != parent]
        warn(
            f"{name}.{column} is linked to {parent}, but fits {listed(others)} as well. If that "
            "is the wrong parent, change it under foreign_keys in the schema file."
        )
        return parent

    def _match(self, name: str, column: str, parent: str) -> _Match:
        key = self.keys[parent]
        cell = as_text(f"c.{quote(column)}", self.types[name][column])
        target = as_text(f"p.{quote(key)}", self.types[parent][key])
        values, matched, distinct = self.space.row(
            f"""SELECT count(*), count({target}), count(DISTINCT {target})
                FROM {self.views[name]} c LEFT JOIN {self.views[parent]} p ON {cell} = {target}
                WHERE c.{quote(column)} IS NOT NULL"""
        )
        if not values:
            return _Match(1, 1, 0)
        spread = distinct / max(1, min(values, self.rows[parent]))
        return _Match(matched / values, spread, distinct)

    def _rank(self, name: str, column: str, parent: str) -> int:
        """How strongly a column's name points at a table; 0 for not at all."""
        is_own_key = self.keys.get(name) == column
        target = squash(self.keys[parent])
        parts = words(column)
        whole = squash(column)
        if parent == name and is_own_key:
            return 0
        endings = {"".join(parts[i:]) for i in range(1 if is_own_key else len(parts))}
        titles = {stem + word for stem in stems(parent) for word in ("id", target)}
        titles |= {f"id{stem}" for stem in stems(parent)}
        if len(parts) == 1 and not is_own_key:  # REFERRINGPROVIDERID
            endings |= {title for title in titles if len(title) > 6 and whole.endswith(title)}
        if named := endings & titles:  # owner_user_id; the longest match is the closest
            return _KEYS_NAME + max(map(len, named))
        if is_own_key:
            extends = whole == target and self._standing(parent) > self._standing(name)
            extends = extends and not self._are_kinds(column, name, parent)
            return _KEYS_NAME if extends and target not in (*KEY_WORDS, "rowid", "pk") else 0
        # TPC-H's style gives each table a prefix: o_custkey refers to c_custkey.
        first, *rest = words(self.keys[parent]) or [""]
        unprefixed = "".join(rest) if len(first) < 3 else ""
        if endings & ({target, unprefixed} - set(KEY_WORDS)):
            return _KEYS_NAME
        to_self = whole in _SELF_NAMES or (
            parts[:1] and parts[0] in _SELF_WORDS and parts[-1] == "id"
        )
        *singulars, plural = stems(parent)
        # customers.orders counts orders, and names none.
        is_count = whole == plural and singulars and not plural.endswith(("ss", "us", "ies"))
        is_bare = whole in (*singulars, plural) and not is_count
        # ratings.rating is what the row records, and names no other rating.
        return _BARE_NAME if (to_self if parent == name else is_bare) else 0

    def _by_values(self, names: list[str]) -> dict[tuple[str, str], list[str]]:
        """Link the columns whose values can only be keys. Returns others' possible parents."""
        free = {(name, column) for name in names for column in self._features(name)}
        if not free:
            return {}
        sure: dict[tuple[str, str], list[str]] = {}
        possible: dict[tuple[str, str], list[str]] = {}
        for parent, key in self.keys.items():
            if self.types[parent][key] not in ("BIGINT", "VARCHAR"):
                continue
            if key not in self._unlinked(parent):
                continue  # it extends another table, which is the better parent
            number = f"TRY_CAST(p.{quote(key)} AS HUGEINT)"
            ends = self.space.row(
                f"SELECT min({number}), max({number}) FROM {self.views[parent]} p"
            )
            for overlap in self.samples.found_in(parent, key):
                place = (overlap.table, overlap.column)
                if place not in free:
                    continue
                if self._is_no_coincidence(overlap, parent, *ends):
                    sure.setdefault(place, []).append(parent)
                elif self._spans(overlap, parent, *ends):
                    possible.setdefault(place, []).append(parent)
        for (name, column), parents in sure.items():
            if self.keys.get(name) == column:  # unique here too: the greater table is the parent
                parents = [p for p in parents if self._standing(p) > self._standing(name)]
            if len(parents) == 1:
                self._link(name, column, parents[0])
            elif parents:
                possible[name, column] = parents
        return possible

    def _is_no_coincidence(
        self, overlap: Overlap, parent: str, low: int | None, high: int | None
    ) -> bool:
        share = overlap.found / overlap.sampled
        if overlap.length >= _TOKEN_LENGTH and (self.schemas[parent].primary_key or share >= 0.9):
            return share >= _MIN_FOUND
        if share < 0.9:
            return False
        if overlap.low is None or low is None or high is None:
            return overlap.found >= (3 if overlap.length >= 4 else 10) and overlap.length >= 2
        is_sparse = self.rows[parent] < 0.1 * (high - low) and overlap.length >= 5
        is_offset = low >= 10_000 and self._spans(overlap, parent, low, high)
        return overlap.found >= 10 and (is_sparse or is_offset)

    def _spans(self, overlap: Overlap, parent: str, low: int | None, high: int | None) -> bool:
        """Whether a column's values run through a parent's row numbers, as few amounts would."""
        if overlap.low is None or overlap.high is None or low is None or high is None:
            return False
        reach = overlap.high - overlap.low >= 0.9 * (high - low)
        many = overlap.found >= max(8, min(self.rows[parent] / 4, 100))
        return reach and many and overlap.found == overlap.sampled


def _subject(column: str) -> str:
    """What a key's name says that it identifies: "account" for account_id and for id_account."""
    return "".join(part for part in name_parts(column) if part not in KEY_WORDS)


def _schema_of(table: str) -> str:
    return table.rpartition(".")[0]
