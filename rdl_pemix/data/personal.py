"""Keeping values that may name a person out of saved files.

Such a value is stored as its digest, and found again among the cells of the data that the file is
used on. A digest cannot be read, but it does confirm a guess: it is a pseudonym, not encryption.
"""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.tables import MAX_HOPS, Database
from rdl_pemix.mapped import in_slices

_CROWD = 5  # a value that so many rows, or owners of rows, share identifies none of them
_FEW = 20  # distinct values or owners, as of a status or a region
_VALUES_AT_ONCE = 200_000
_DIGEST = re.compile(r"#[0-9a-f]{20}")
# An e-mail address, or the digits of a telephone, account or network address.
_CONTACT = r"\S@\S|(\d[ ./()-]{0,2}){7}"
# Several words, a capital inside, or digits beside letters, as in a name, a street or a login.
_NAME = r"\S[ .,]+\S|\p{Ll}\p{Lu}|\pL.*\d\d|\d\d.*\pL"


def digests(values: pa.Array) -> pa.Array:
    """The digest of each text in `values`, which hold no NULL.

    >>> digests(pa.array(["ann@mail.example"])).to_pylist()
    ['#b35a1f12609c09b03518']
    """
    chunks = [pa.array([], pa.large_string())]
    for batch in in_slices(values.cast(pa.large_binary()), _VALUES_AT_ONCE):
        hashes = (hashlib.blake2s(v, digest_size=10, person=b"rdlpemix") for v in batch.to_pylist())
        chunks.append(pa.array([f"#{h.hexdigest()}" for h in hashes], pa.large_string()))
    return pa.concat_arrays(chunks)


def is_digest(text: str) -> bool:
    """Whether `text` stands for a value that was concealed."""
    return bool(_DIGEST.fullmatch(text))


def conceal(values: Sequence[str], secret: Collection[str]) -> list[str]:
    """`values`, with a digest for each that is `secret` or could be mistaken for a digest."""
    hashed = digests(pa.array(values, pa.large_string())).to_pylist()
    pairs = zip(values, hashed, strict=True)
    return [digest if value in secret or is_digest(value) else value for value, digest in pairs]


def reveal(values: Sequence[str], cells: pa.Array) -> list[str]:
    """The inverse of `conceal`, as far as the texts in `cells` go. Any other digest stays."""
    texts = cells.drop_null().unique()
    places = pc.index_in(pa.array(values, pa.large_string()), value_set=digests(texts))
    pairs = zip(values, texts.take(places).to_pylist(), strict=True)
    return [value if text is None else text for value, text in pairs]


def identifying(cells: pa.Array, owners: Sequence[np.ndarray] = ()) -> set[str]:
    """The texts in `cells` that the data show to be one person's, or a handful's.

    They are in under five rows, or in the rows of under five among many `owners`, or have the form
    of an e-mail address or a telephone number. See `owners_of`.

    >>> cells = pa.array(["web"] * 30 + ["Elm Street"] * 10)
    >>> identifying(cells), identifying(cells, [np.arange(40).clip(max=30)])
    (set(), {'Elm Street'})
    """
    texts, codes = _encoded(cells)
    flags = _matches(texts, _CONTACT) | (np.bincount(codes[codes >= 0]) < _CROWD)
    for rows in owners:
        if _count_distinct(rows) > _FEW:
            flags |= _holders(codes, rows) < _CROWD
    return set(texts.filter(flags).to_pylist())


def impersonal(cells: pa.Array, owners: Sequence[np.ndarray] = ()) -> set[str]:
    """The texts in `cells` that are plainly no one's own, such as a status.

    Much is neither this nor `identifying`: a column of many values may be of countries, or of
    couriers who have no table. Where concealing costs nothing, conceal all that is not impersonal.

    >>> impersonal(pa.array(["web", "Ann Lee"] * 20))
    {'web'}
    """
    texts, codes = _encoded(cells)
    if len(texts) > _FEW:
        return set()
    flags = ~_matches(texts, _NAME)
    for rows in owners:
        if _count_distinct(rows) > 1:
            flags &= _holders(codes, rows) > 1
    return set(texts.filter(flags).to_pylist()) - identifying(cells, owners)


def like_names(cells: pa.Array) -> set[str]:
    """The texts in `cells` that may be of people who have no table: many, and formed like names.

    >>> like_names(pa.array(["Ann Lee", *map(str, range(30))]))
    {'Ann Lee'}
    """
    texts, _ = _encoded(cells)
    if len(texts) <= _FEW:
        return set()
    return set(texts.filter(_matches(texts, _NAME)).to_pylist())


def owners_of(database: Database, table: str, hops: int = MAX_HOPS) -> Iterator[np.ndarray]:
    """For each chain of foreign keys from `table`, where each of its rows leads, or -1."""
    for link in database.links:
        if hops and link.child == table:
            yield link.parent_rows
            for rows in owners_of(database, link.parent, hops - 1):
                yield np.append(rows, -1)[link.parent_rows]


def _encoded(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, and each cell's place among them, or -1 for NULL."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy().astype(np.int64)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _holders(codes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each code, how many distinct owners have it. Rows without an owner count as one."""
    size = int(owners.max(initial=0)) + 2
    pairs = (codes * size + owners + 1)[codes >= 0]
    pairs.sort()  # a hash table would take several times the memory
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // size)


def _count_distinct(owners: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(owners + 1)))
