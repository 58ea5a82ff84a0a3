"""A grid of encoders by backbones: its methods, and the effect of each factor."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from rdl_pemix.errors import InputError


class Contrast(NamedTuple):
    """The mean score of the methods `labels`, less that of as many `rivals`."""

    level: str
    reference: str
    under: str  # the level of the other factor, or all of them
    labels: list[str]
    rivals: list[str]


class Factors(NamedTuple):
    """Names, or "package.module:Class". The first of each is what the others are compared with."""

    encoders: Sequence[str] = ()
    backbones: Sequence[str] = ()

    def methods(self) -> dict[str, dict[str, Any]]:
        """By label, as in "pemix+relgnn". There are none if neither factor is given."""
        if not any(self):
            return {}
        pairs = list(product(*self._levels()))
        methods = {_label(e, b): {"method": "rdl", "encoder": e, "backbone": b} for e, b in pairs}
        if len(methods) < len(pairs):
            raise InputError("Two encoders, or two backbones, are classes of one name. Rename one.")
        return methods

    def contrasts(self) -> Iterator[Contrast]:
        """Each encoder under all backbones and under each, then each backbone."""
        encoders, backbones = self._levels()
        groups = {_short(backbone): [backbone] for backbone in backbones}
        if len(groups) > 1:
            groups = {"all backbones": backbones, **groups}
        for encoder, (under, group) in product(encoders[1:], groups.items()):
            sides = ([_label(e, backbone) for backbone in group] for e in (encoder, encoders[0]))
            yield Contrast(_short(encoder), _short(encoders[0]), under, *sides)
        under = "all encoders" if encoders[1:] else _short(encoders[0])
        for backbone in backbones[1:]:
            sides = ([_label(encoder, b) for encoder in encoders] for b in (backbone, backbones[0]))
            yield Contrast(_short(backbone), _short(backbones[0]), under, *sides)

    def _levels(self) -> tuple[list[str], list[str]]:
        encoders, backbones = (list(dict.fromkeys(levels)) for levels in self)
        return encoders or ["mean"], backbones or ["sage"]


def _label(encoder: str, backbone: str) -> str:
    return f"{_short(encoder)}+{_short(backbone)}"


def _short(name: str) -> str:
    return name.rpartition(":")[2]
