"""From the ways in which a user can give methods, to estimators under their labels."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.models.estimators.blend import Blend
from rdl_pemix.models.estimators.constant import Constant
from rdl_pemix.models.estimators.protocol import Estimator, Predictor, UserEstimator
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.estimators.user_code import code_name, import_code
from rdl_pemix.settings import ENCODER_OF, Settings, make_settings

# A name, "package.module:Class", a predictor or its class, or {"method": any of those, **options}.
MethodLike = str | Predictor | type | Mapping[str, Any]
Methods = MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike]

_WITHOUT_TORCH: dict[str, type[Estimator]] = {"constant": Constant, "lightgbm": Trees}
# `rdl` with these settings, unless the user sets them.
_AGAINST_OUTAGES: dict[str, dict[str, Any]] = {
    "rdl-carry": {"fill": "carry"},
    "rdl-outages": {"outage_share": 0.5},
    "context-pemix": {"fill": "context"},
}
NAMES = ("blend", *ENCODER_OF, *_AGAINST_OUTAGES, *_WITHOUT_TORCH)
USUAL_LINEUP = (*ENCODER_OF, *_WITHOUT_TORCH, "blend")
OUTAGE_LINEUP = ("rdl", *_AGAINST_OUTAGES)


class Entry(NamedTuple):
    """A method in a run or a comparison."""

    method: Estimator
    settings: Settings
    fixed: list[str]  # what the user chose, and a search must leave alone


def default_method(preset: str) -> str:
    """The method of a run that names none. RelBench's published setting is that of a network."""
    return "rdl" if preset == "paper" else "blend"


def line_up(methods: Methods | None, preset: str, given: Mapping[str, Any]) -> dict[str, Entry]:
    """By label, with the settings `given` to all. None is the usual line-up."""
    labelled = by_label(USUAL_LINEUP if methods is None else methods)
    estimators = {label: resolve(method) for label, method in labelled.items()}
    if not estimators:
        raise InputError("Give at least one method.")
    entries = {
        label: Entry(e, e.settings_under(preset, given), [*given, *e.settings, *e.options])
        for label, e in estimators.items()
    }
    read = {name for estimator in estimators.values() for name in estimator.setting_names()}
    if unread := [name for name in given if name not in read]:
        warn(f"No effect on {listed(list(estimators))}: the setting {listed(unread)}.")
    return entries


def resolve(given: MethodLike, **options: Any) -> Estimator:
    """The estimator that `given` stands for. `options` are settings, an RDL's `encoder` and
    `backbone`, or arguments for a user's class."""
    if isinstance(given, Mapping):
        if "method" not in given:
            raise InputError(f"{dict(given)} does not say which method it changes: add 'method'.")
        its_options = {name: value for name, value in given.items() if name != "method"}
        return resolve(given["method"], **its_options | options)
    if isinstance(given, str) and ":" not in given:
        return _named(given, options)
    code: Any = import_code(given) if isinstance(given, str) else given
    if _is_ours(code):
        if isinstance(code, type):
            return code(**options)
        return type(code)(**code.arguments() | options)
    shared = {name for group in Estimator.reads for name in group.model_fields}
    settings = {name: options[name] for name in options.keys() & shared - argument_names(code)}
    arguments = {name: value for name, value in options.items() if name not in settings}
    return UserEstimator(_built(code, arguments), arguments, **settings)


def resolve_again(given: MethodLike, options: Mapping[str, Any]) -> Estimator:
    """As `resolve`, with the `options` of a saved model. None of those imports anything."""
    given = dict(given) if isinstance(given, Mapping) else {"method": given}
    method = given.get("method")
    if isinstance(method, str) and method in NAMES:
        parts = {n: v for n, v in options.items() if n in ("encoder", "backbone") and ":" not in v}
        return resolve((parts if method not in _WITHOUT_TORCH else {}) | given)
    takes = argument_names(method)
    estimator = resolve({name: options[name] for name in options.keys() & takes} | given)
    if isinstance(estimator, UserEstimator):  # as a search set them on an object that is built
        searched = estimator.search_space.keys() - estimator.options.keys()
        choices = {name: value for name, value in options.items() if name in searched}
        estimator, _ = estimator.varied(make_settings("default"), choices)
    return estimator


def argument_names(given: Any) -> set[str]:
    """Those that a user's class is built with, given as itself or by name. For all else, none."""
    given = import_code(given) if isinstance(given, str) and ":" in given else given
    is_users = isinstance(given, type) and isinstance(given, Predictor) and not _is_ours(given)
    return set(inspect.signature(given).parameters) if is_users else set()


def by_label(methods: Methods) -> dict[str, MethodLike]:
    """Those of a list are labelled by their names."""
    if isinstance(methods, Mapping):
        return {str(label): method for label, method in methods.items()}
    if isinstance(methods, str) or not isinstance(methods, Sequence):
        methods = [methods]
    labelled: dict[str, MethodLike] = {}
    for method in methods:
        name = resolve(method).name
        if labelled.setdefault(name, method) != method:
            raise InputError(f"Two methods are named {name}. Label them: give methods as a dict.")
    return labelled


def _named(name: str, options: dict[str, Any]) -> Estimator:
    if name not in NAMES:
        raise InputError(
            f"there is no method {name!r}. Choose from: {listed(NAMES)}; or name your own as "
            "package.module:Class."
        )
    if name in _WITHOUT_TORCH:
        return _WITHOUT_TORCH[name](**options)
    if name == "blend":
        return Blend(**options)

    from rdl_pemix.models.estimators.rdl import RDL

    network = RDL(**{"encoder": ENCODER_OF.get(name, "mean")} | options)
    if name in _AGAINST_OUTAGES:
        network.name = name
        network.defaults = _AGAINST_OUTAGES[name]
    return network


def _is_ours(code: Any) -> bool:
    """A user's subclass of one of our estimators is the user's."""
    kind = code if isinstance(code, type) else type(code)
    return issubclass(kind, Estimator) and kind.__module__.startswith("rdl_pemix.")


def _built(given: Any, arguments: dict[str, Any]) -> Predictor:
    if not isinstance(given, Predictor):
        raise InputError(
            f"{code_name(given)} is no method: it needs fit(train, val, seed) and "
            "predict(examples)."
        )
    if not isinstance(given, type):
        if arguments:
            raise InputError(
                f"{code_name(given)} is already built, and takes no {listed(arguments)}."
            )
        return given
    try:
        return given(**arguments)
    except TypeError as error:
        raise InputError(f"Cannot build {code_name(given)}: {error}.") from error
