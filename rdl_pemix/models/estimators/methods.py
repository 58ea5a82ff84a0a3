"""From the ways in which a user can give methods, to the methods under their labels."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.models.estimators.constant import Constant
from rdl_pemix.models.estimators.foreign import Foreign
from rdl_pemix.models.estimators.protocol import Method, Predictor, Resources
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.estimators.user_code import code_name, import_code
from rdl_pemix.models.examples import Examples, inputs_of
from rdl_pemix.settings import (
    ENCODER_OF,
    FillSettings,
    OutputSettings,
    RunSettings,
    Settings,
    make_settings,
)

if TYPE_CHECKING:
    from rdl_pemix.models.network.backbones import Backbone
    from rdl_pemix.models.network.rows import Encoder

# A name, "package.module:Class", a predictor or its class, or {"method": any of those, **options}.
MethodLike = str | Predictor | type | Mapping[str, Any]

_WITHOUT_TORCH: dict[str, type[Method]] = {"constant": Constant, "lightgbm": Trees}
_FITTED_FIRST = {
    *OutputSettings.model_fields,
    *FillSettings.model_fields,
    *RunSettings.model_fields,
} - {"threads"}
# `rdl` with these settings, unless the user sets them.
_AGAINST_OUTAGES: dict[str, dict[str, Any]] = {
    "rdl-carry": {"fill": "carry"},
    "rdl-outages": {"outage_share": 0.5},
    "context-pemix": {"fill": "context"},
}
NAMES = ("blend", *ENCODER_OF, *_AGAINST_OUTAGES, *_WITHOUT_TORCH)
USUAL_LINEUP = (*ENCODER_OF, *_WITHOUT_TORCH, "blend")
OUTAGE_LINEUP = ("rdl", *_AGAINST_OUTAGES)

Methods = MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike]


class RDL:
    """A network of row encoders and a backbone, as a method for `train` and `compare`.

    `encoder` treats NULL cells: "stock", "mean", "mim", "gmm", "pemix", or a torch module's class,
    built as `Class(columns, channels)` and called with `(tokens, nulls)`. `backbone` passes
    messages: "sage", "attention", or a class built as `Class(node_types, edge_types, channels,
    layers)` and called with `(x_dict, edge_index_dict)`. `settings` beat those of the run.
    """

    def __init__(
        self, encoder: "Encoder" = "mean", backbone: "Backbone" = "sage", **settings: Any
    ) -> None:
        self.encoder = encoder
        self.backbone = backbone
        self.settings = settings
        self._method()  # a mistake is reported where it is made

    def __repr__(self) -> str:
        parts = {"encoder": self.encoder, "backbone": self.backbone, **self.settings}
        return f"RDL({', '.join(f'{name}={value!r}' for name, value in parts.items())})"

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        """For use inside another predictor, whose run has already fixed what is read."""
        run = inputs_of(train).basis.settings
        wanted = make_settings("paper", **self.settings)
        changes = {name: getattr(wanted, name) for name in self.settings}
        before, after = (
            s.reading() | s.model_dump(include=_FITTED_FIRST)
            for s in (run, run.model_copy(update=changes))
        )
        if late := [name for name in before if before[name] != after[name]]:
            raise InputError(
                f"An RDL inside another predictor cannot change {listed(late)}. Pass that in the "
                "settings of train or compare."
            )
        self._fitted = self._method().fresh(Resources())
        self._fitted.nested_changes = changes
        self._fitted.fit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        """After `fit`, as `Predictor.predict`."""
        return self._fitted.predict(examples)

    def _method(self, **options: Any) -> Any:
        from rdl_pemix.models.estimators.rdl import Networks

        given = {"encoder": self.encoder, "backbone": self.backbone, **self.settings, **options}
        return Networks(**_with_parts_imported(given))


def default_method(preset: str) -> str:
    """The method of a run that names none. RelBench's published setting is that of a network."""
    return "rdl" if preset == "paper" else "blend"


def _with_parts_imported(options: dict[str, Any]) -> dict[str, Any]:
    named = (n for n in ("encoder", "backbone") if isinstance(options.get(n), str))
    return options | {name: import_code(options[name]) for name in named if ":" in options[name]}


def resolve(given: MethodLike, **options: Any) -> Method:
    """The method that `given` stands for. `options` are settings, an RDL's `encoder` and
    `backbone`, or arguments for a user's class."""
    if isinstance(given, Mapping):
        if "method" not in given:
            raise InputError(f"{dict(given)} does not say which method it changes: add 'method'.")
        return resolve(
            given["method"], **{n: v for n, v in given.items() if n != "method"} | options
        )
    if isinstance(given, str) and given == "blend":
        from rdl_pemix.models.estimators.blend import Blend

        return Blend(**_with_parts_imported(options))
    if isinstance(given, str) and given in _AGAINST_OUTAGES:
        method = RDL()._method(**options)
        method.name = given
        method.defaults = _AGAINST_OUTAGES[given]
        return method
    if isinstance(given, str) and given in ENCODER_OF:
        given = RDL(ENCODER_OF[given])
    elif isinstance(given, str) and given in _WITHOUT_TORCH:
        return _WITHOUT_TORCH[given](**options)
    elif isinstance(given, str):
        if ":" not in given:
            raise InputError(
                f"there is no method {given!r}. Choose from: {listed(NAMES)}; or name your own as "
                "package.module:Class."
            )
        given = import_code(given)
    given = RDL() if given is RDL else given
    if type(given) is RDL:
        return given._method(**options)
    shared = {name for group in Method.reads for name in group.model_fields} - argument_names(given)
    arguments = {name: value for name, value in options.items() if name not in shared}
    predictor = _built(given, arguments)
    return Foreign(predictor, arguments, **{n: options[n] for n in options.keys() & shared})


def resolve_again(given: MethodLike, options: Mapping[str, Any]) -> Method:
    """As `resolve`, with the `Method.options` of a saved model. None of those imports anything."""
    given = dict(given) if isinstance(given, Mapping) else {"method": given}
    method = given.get("method")
    if isinstance(method, str) and method in NAMES:
        parts = {n: v for n, v in options.items() if n in ("encoder", "backbone") and ":" not in v}
        return resolve((parts if method not in _WITHOUT_TORCH else {}) | given)
    takes = argument_names(method)
    found = resolve({name: options[name] for name in options.keys() & takes} | given)
    if isinstance(found, Foreign):  # as a search set them, or on an object that is already built
        plain = {
            n: v for n, v in options.items() if n in found.search_space and n not in found.options
        }
        found, _ = found.varied(make_settings("default"), plain)
    return found


def argument_names(given: Any) -> set[str]:
    """Those that a user's class is built with, given as itself or by name. For all else, none."""
    given = import_code(given) if isinstance(given, str) and ":" in given else given
    own = isinstance(given, type) and given is not RDL and isinstance(given, Predictor)
    return set(inspect.signature(given).parameters) if own else set()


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


class Entry(NamedTuple):
    method: Method
    settings: Settings
    fixed: list[str]  # what the user chose, and a search must leave alone


def line_up(methods: Methods | None, preset: str, given: Mapping[str, Any]) -> dict[str, Entry]:
    """By label. In a sequence, the label is the method's name. None is the usual line-up."""
    if isinstance(methods, Mapping):
        resolved = {str(label): resolve(method) for label, method in methods.items()}
    else:
        resolved = {}
        several = isinstance(methods, Sequence) and not isinstance(methods, str)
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
