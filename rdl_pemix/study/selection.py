"""The parts of a study that `run --only` names."""

from collections.abc import Collection, Sequence

from relbench.submit import LEADERBOARD_TASKS

from rdl_pemix.errors import InputError, listed
from rdl_pemix.study.definition import Study


def is_chosen(name: str, only: Collection[str]) -> bool:
    """Whether `only` is empty, or holds this DATASET/TASK or one of its halves."""
    return not only or any(part in only for part in (name, *name.rsplit("/", 1)))


def narrowed(study: Study, only: Sequence[str]) -> Study:
    """The `study` without what `only` leaves out. A board stays if any of its tasks is chosen."""
    parts: dict[str, list[tuple[object, Sequence[str]]]] = {
        "experiments": [(part, [part.data]) for part in study.experiments],
        "imputations": [(part, [part.data]) for part in study.imputations],
        "comparisons": [(part, [f"{part.dataset}/{part.task}"]) for part in study.comparisons],
        "boards": [(part, LEADERBOARD_TASKS[part.board]) for part in study.boards],
    }
    known = dict.fromkeys(n for found in parts.values() for _, names in found for n in names)
    for asked in only:
        if not any(is_chosen(name, [asked]) for name in known):
            raise InputError(
                f"--only: the study has no task or data set {asked!r}. Choose from: "
                f"{listed(known)}."
            )
    kept = {
        field: [part for part, names in found if any(is_chosen(name, only) for name in names)]
        for field, found in parts.items()
    }
    return study.model_copy(update=kept)
