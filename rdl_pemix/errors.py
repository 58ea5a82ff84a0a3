"""The one error and the one warning that the package raises about its input."""

import re
import warnings
from collections.abc import Collection
from importlib.util import find_spec

from pydantic import ValidationError

_NAMES_SHOWN = 30


class InputError(ValueError):
    """A mistake in a file, table, column or option. The message names it and the fix."""


class DataWarning(UserWarning):
    """Some input was set aside or reinterpreted. The message counts it."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def is_address(location: object) -> bool:
    """A URL or connection string. It may hold a password, so no message repeats it."""
    return bool(re.search(r"://|:/.*@|password\s*=", str(location)))


def listed(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[:_NAMES_SHOWN]) or "(none)"
    return shown if len(names) <= _NAMES_SHOWN else f"{shown}, ... ({len(names):,} in all)"


def require_known(name: str, known: Collection[str], what: str, where: str = "") -> None:
    if name not in known:
        place = f"{where}: " if where else ""
        raise InputError(f"{place}there is no {what} {name!r}. Choose from: {listed(known)}.")


def require_extra(module: str, extra: str, user: str) -> None:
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
