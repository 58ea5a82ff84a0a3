"""The methods of one run or comparison, each under its label and with its settings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.relational.predictors.method import Method
from rdl_pemix.relational.predictors.named import USUAL_LINEUP, MethodLike, resolve
from rdl_pemix.relational.settings import Settings

Methods = MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike]


class Entry(NamedTuple):
    method: Method
    settings: Settings
    fixed: list[str]  # what the user chose, and a search must leave alone


def line_up(methods: Methods | None, preset: str, given: Mapping[str, Any]) -> dict[str, Entry]:
    """By label. In a sequence, the label is the method's name. None is the usual line-up."""
    if isinstance(methods, Mapping):
        resolved = {str(label): resolve(method) for label, method in methods.items()}
    else:
        resolved, several = {}, isinstance(methods, Sequence) and not isinstance(methods, str)
        given_methods: Any = USUAL_LINEUP if methods is None else methods if several else [methods]
        for place, one in enumerate(given_methods):
            method = resolve(one)
            if method.name in resolved and one not in given_methods[:place]:
                raise InputError(
                    f"Two methods are named {method.name}. Label them: give methods as a dict."
                )
            resolved[method.name] = method
    if not resolved:
        raise InputError("Give at least one method.")
    entries = {
        label: Entry(m, m.settings_under(preset, given), [*given, *m.changes, *m.options])
        for label, m in resolved.items()
    }
    read = {name for method in resolved.values() for name in method.setting_names()}
    if unread := [name for name in given if name not in read]:
        warn(f"No effect on {listed(list(resolved))}: the setting {listed(unread)}.")
    return entries
