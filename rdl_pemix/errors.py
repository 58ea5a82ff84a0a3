"""The one error and the one warning that the package raises about its input, and its limits."""

import errno
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from pydantic import ValidationError

_NAMES_SHOWN = 30
# Control characters but tab and newline, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NO_ROOM = "|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_GATHERED = ContextVar[list[str] | None]("gathered", default=None)

LIMITS = {"tables": 500, "columns": 1_000, "categories": 1_000_000, "classes": 10_000}


class InputError(ValueError):
    """A mistake in a file, table, column or option. The message names it and the fix.

    It is a `ValueError`. A message may name an option as the command line spells it: `--date-order`
    is `date_order`, and `--force` is `overwrite`.

    Example:
        >>> import rdl_pemix
        >>> try:
        ...     rdl_pemix.missing_mask("u-mcar", [[1.0], [2.0]], [[0], [1]], rate=2)
        ... except rdl_pemix.InputError as error:
        ...     print(error)
        A missing rate lies between 0 and 1, but one is 2.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class _FullDiskError(InputError):
    """Already explained, by the innermost writer."""


class DataWarning(UserWarning):
    """Some input was set aside or reinterpreted. The message counts it.

    It is a `UserWarning`, so Python's filters can silence it or make it an error.

    Example:
        >>> import warnings
        >>> import pandas as pd
        >>> import rdl_pemix
        >>> tables = {"stores": pd.DataFrame({"store_id": [1, 2], "area": [80, 120]})}
        >>> with warnings.catch_warnings(action="error", category=rdl_pemix.DataWarning):
        ...     try:
        ...         rdl_pemix.import_database(tables)
        ...     except rdl_pemix.DataWarning as warning:
        ...         print(str(warning).split(",")[0])
        Worth checking:
        1. No row has a time
    """


def printable(text: str) -> str:
    r"""`text` with every character that could steer a terminal spelt out.

    >>> print(printable("caf\xe9\x1b[2J"))
    café\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(message: str) -> None:
    """Issue `message` as a DataWarning, unless warnings are being gathered."""
    message = printable(message)
    gathered = _GATHERED.get()
    if gathered is None:
        warnings.warn(message, DataWarning, stacklevel=2)
    elif message not in gathered:
        gathered.append(message)


@contextmanager
def gathered_warnings() -> Iterator[list[str]]:
    """Yield a list that takes the block's messages to `warn`, each once, and issue none of them."""
    messages: list[str] = []
    token = _GATHERED.set(messages)
    try:
        yield messages
    finally:
        _GATHERED.reset(token)


@contextmanager
def explain_full_disk(what: str) -> Iterator[None]:
    """Turn any library's error for a lack of space into an InputError, "Cannot write `what`"."""
    try:
        yield
    except _FullDiskError:
        raise
    except Exception as error:
        # DuckDB gives no error number, and a reader may already have blamed its input.
        cause = error.__cause__ if isinstance(error, InputError) else error
        if not re.search(rf"[:\]] ({_NO_ROOM})", str(cause)):
            raise
        raise _FullDiskError(
            f"Cannot write {what}: {str(cause).splitlines()[0]}. Free some space, or choose "
            "another place. TMPDIR moves the temporary files."
        ) from error


def is_address(location: object) -> bool:
    """A URL or connection string. It may hold a password, so no message repeats it."""
    return bool(re.search(r"://|:/.*@|password\s*=", str(location)))


def as_list(given: Any) -> list[Any]:
    """An argument that takes several texts, as a list. One text stands for itself alone."""
    if given is None:
        return []
    return [given] if isinstance(given, str) else list(given)


def listed(names: Collection[str]) -> str:
    """The first of `names`, joined for a message."""
    shown = ", ".join(list(names)[:_NAMES_SHOWN]) or "(none)"
    return shown if len(names) <= _NAMES_SHOWN else f"{shown}, ... ({len(names):,} in all)"


def require_known(name: str, known: Collection[str], what: str, where: str = "") -> None:
    """Refuse a `name` that is not among the `known` names of a `what`, and list those."""
    if name not in known:
        place = f"{where}: " if where else ""
        raise InputError(f"{place}there is no {what} {name!r}. Choose from: {listed(known)}.")


def require_extra(module: str, extra: str, user: str) -> None:
    """Refuse to go on without `module`, which `user` needs and the package's `extra` installs."""
    if not find_spec(module):
        raise InputError(
            f"{user} needs {module}. Install this package's {extra!r} extra: "
            f"pip install '.[{extra}]' in its folder."
        )


def explain_invalid(error: ValidationError) -> str:
    """Pydantic's findings as one line, each with the path of its field."""
    findings = []
    for finding in error.errors():
        field = ".".join(map(str, finding["loc"]))
        cause = "unknown field" if finding["type"] == "extra_forbidden" else finding["msg"]
        findings.append(f"{field}: {cause}" if field else cause)
    return "; ".join(findings)


def check_limit(what: str, count: int, where: str) -> None:
    """Refuse a `count` of tables, columns, categories or classes that passes its limit."""
    if count > LIMITS[what]:
        fix = "Read it as text, or leave it out" if what == "categories" else "Leave some out"
        raise InputError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}. {fix}.")
