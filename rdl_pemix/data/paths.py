"""Ways from a row to other rows, along foreign keys."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from rdl_pemix.data.tables import Database


class Step(NamedTuple):
    """From a row to the rows of `table` that it is joined with.

    With `keys` alone that is its parent, and with `their_keys` alone its children. With both, it is
    the rows that have the same parents under those keys; with neither, all rows of its own table.
    Of those it takes `all`, the one `nearest` in time, or the `previous` or `next` one.
    """

    kind: Literal["parent", "all", "nearest", "previous", "next"]
    table: str
    keys: tuple[str, ...] = ()  # foreign keys of the row that it starts from
    their_keys: tuple[str, ...] = ()  # and of those that it leads to

    @property
    def key(self) -> str:
        """The foreign key of a step to a parent or to children."""
        return (self.keys or self.their_keys)[0]


class KeyPath(NamedTuple):
    """Steps from a row of the table `start`. Without any, it stands for that row itself."""

    start: str
    steps: tuple[Step, ...] = ()

    @property
    def end(self) -> str:
        return self.steps[-1].table if self.steps else self.start

    @property
    def leads_to_many(self) -> bool:
        return any(step.kind == "all" for step in self.steps)

    def split(self, place: int) -> tuple["KeyPath", "KeyPath"]:
        """The path of the steps before a `place`, and that of the rest."""
        first = KeyPath(self.start, self.steps[:place])
        return first, KeyPath(first.end, self.steps[place:])

    @property
    def but_last(self) -> "KeyPath":
        return KeyPath(self.start, self.steps[:-1])

    def then(self, *steps: Step) -> "KeyPath":
        return KeyPath(self.start, (*self.steps, *steps))


def steps_from(database: Database, table: str) -> Iterator[Step]:
    """The steps along each foreign key that touches `table`: to its children, or to its parent."""
    for link in database.links:
        if link.parent == table:
            yield Step("all", link.child, their_keys=(link.column,))
        if link.child == table:
            yield Step("parent", link.parent, keys=(link.column,))


def parent_steps(database: Database, table: str) -> list[Step]:
    return [step for step in steps_from(database, table) if step.kind == "parent"]


def child_steps(database: Database, table: str) -> list[Step]:
    return [step for step in steps_from(database, table) if step.kind == "all"]


def sibling_steps(database: Database, table: str) -> list[Step]:
    """To the rows of `table` itself that share a parent with the row."""
    return [Step("all", table, step.keys, step.keys) for step in parent_steps(database, table)]


def relative_steps(
    database: Database, table: str, rank: Callable[[str], int] = lambda parent: 0
) -> list[Step]:
    """To the rows of each other table that share one or two parents with the row, those with two
    first. Where more are shared, the parents of lowest `rank` are taken."""

    def key_by_parent(child: str) -> dict[str, str]:
        return {step.table: step.key for step in reversed(parent_steps(database, child))}

    keys = key_by_parent(table)
    steps = []
    for other in database.tables:
        their_keys = key_by_parent(other)
        shared = sorted((parent for parent in keys if parent in their_keys), key=rank)[:2]
        if shared and other != table:
            ends = [tuple(side[parent] for parent in shared) for side in (keys, their_keys)]
            steps.append(Step("all", other, *ends))
    return sorted(steps, key=lambda step: -len(step.keys))


def walks(
    path: KeyPath, hops: int, onward: Callable[[KeyPath], Iterable[Step]]
) -> Iterator[KeyPath]:
    """`path` with 1 to `hops` more steps, depth first. `onward` gives those that may follow one."""
    for step in onward(path) if hops else ():
        longer = path.then(step)
        yield longer
        yield from walks(longer, hops - 1, onward)
