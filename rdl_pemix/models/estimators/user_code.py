"""A user's own classes: finding one by name, telling when it was edited, and sending it away."""

import copyreg
import hashlib
import inspect
import logging
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from rdl_pemix.errors import InputError

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def code_name(code: Any) -> str:
    """`package.module:Class`, of a class, a function, or an instance's class."""
    code = code.func if isinstance(code, partial) else code
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def import_code(name: str) -> Any:
    """What `package.module:Class` names. The current folder is searched too, after the others."""
    module, _, attribute = name.partition(":")
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    try:
        return attrgetter(attribute)(import_module(module))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot import {name}: {error}. Name it as package.module:Class, installed or below "
            "the current folder."
        ) from error


class PickledByValue:
    """Values that take the user's code along when pickled, so that a worker needs no copy."""

    def __init__(self, *values: Any) -> None:
        self.values = values

    def fingerprint(self) -> str:
        """Changes with the values, and with any code of the user's that they refer to."""
        return hashlib.sha256(repr(_Survey(self.values).notes).encode()).hexdigest()[:32]

    def __reduce__(self) -> tuple[Any, ...]:
        names = _Survey(self.values).modules - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names & sys.modules.keys()]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _unpack, (cloudpickle.dumps(self.values),)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _unpack(content: bytes) -> PickledByValue:
    return PickledByValue(*pickle.loads(content))


class _Survey:
    """Walks from some values through the user's code and data, and stops at libraries."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.notes: list[Any] = []
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        # The package of a method is the user's, even if it is installed.
        self._packages = {_package(code_name(v)) for v in values if not isinstance(v, str)}
        for value in values:
            self._visit(value)

    def _visit(self, thing: Any) -> None:
        if thing is None or isinstance(thing, str | bytes | int | float):
            self.notes.append(thing)
        elif id(thing) not in self._seen or isinstance(thing, tuple):
            self._seen[id(thing)] = len(self.notes), thing  # held, so that its id stays its own
            self.notes.append(type(thing).__name__)
            for part in self._parts(thing):
                self._visit(part)
        else:
            self.notes.append(self._seen[id(thing)][0])

    def _parts(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, type | FunctionType | ModuleType):
            module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
            yield thing.__name__
            if self._is_users(module):
                self.modules.add(module)
                yield from _definition(thing)
            else:
                yield module, str(getattr(sys.modules.get(_package(module)), "__version__", ""))
                yield getattr(thing, "__qualname__", None), getattr(thing, "__wrapped__", None)
        elif isinstance(thing, PickledByValue):  # as in an RDL that the user's object holds
            yield from thing.values
        elif isinstance(thing, CodeType):
            yield thing.co_code, thing.co_consts, thing.co_names
        elif isinstance(thing, list | tuple | Mapping):
            yield from thing.items() if isinstance(thing, Mapping) else thing
        elif isinstance(thing, set | frozenset):
            yield from sorted(thing, key=repr)
        elif isinstance(thing, np.ndarray) and thing.dtype != object:
            yield str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).digest()
        elif isinstance(thing, property):
            yield thing.fget, thing.fset
        elif isinstance(thing, staticmethod | classmethod | MethodType):
            yield thing.__func__, getattr(thing, "__self__", None)
        elif isinstance(thing, cached_property):
            yield thing.func
        elif isinstance(thing, logging.Logger):  # it would lead to the state of the whole process
            yield thing.name
        elif hasattr(thing, "__wrapped__"):
            yield thing.__wrapped__
        else:
            yield type(thing)
            yield from self._contents(thing)

    def _contents(self, thing: Any) -> Iterator[Any]:
        """What pickle would keep of an object. An open file or a lock has nothing to compare."""
        try:
            reducer = copyreg.dispatch_table.get(type(thing), lambda x: x.__reduce_ex__(4))
            reduced = reducer(thing)
        except TypeError:
            reduced = (getattr(thing, "__dict__", None),)
        if isinstance(reduced, str):
            yield reduced
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _is_users(self, module: str) -> bool:
        if _package(module) == "rdl_pemix":
            return False
        file = getattr(sys.modules.get(module), "__file__", None)
        installed = file is None or file.startswith(_LIBRARY_FOLDERS)
        return not installed or module == "__main__" or _package(module) in self._packages


def _package(name: str) -> str:
    return name.replace(":", ".").split(".")[0]


def _definition(thing: type | FunctionType | ModuleType) -> Iterator[Any]:
    """Its source and, since a file can be edited after its import, what was compiled of it."""
    with suppress(OSError, TypeError):  # a class in a notebook has no file
        yield inspect.getsource(thing)
    if isinstance(thing, FunctionType):
        yield thing.__code__, thing.__defaults__, thing.__kwdefaults__
        yield from (cell.cell_contents for cell in thing.__closure__ or ())
        names = _names(thing.__code__)
        yield from (thing.__globals__[name] for name in names if name in thing.__globals__)
        return
    members = vars(thing)
    if isinstance(thing, type):
        yield thing.__bases__
        yield from ((name, members[name]) for name in sorted(members.keys() - _BOOKKEEPING))
    else:
        yield from (members[name] for name in sorted(members) if not name.startswith("__"))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
