"""The aggregates that a new model may read, in families. A saved one keeps its own list."""

from collections.abc import Iterator

from rdl_pemix.context.engine import turning_place
from rdl_pemix.context.feature import PAST_LABELS, Feature, Window
from rdl_pemix.context.reductions import WINDOWS
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import Column
from rdl_pemix.data.paths import KeyPath, Step

MOST_LABEL_VALUES = 24  # of a label with one for each class, that are read as features
_MOST_OF_ITEMS = 24
_CATEGORIES = 3
_FEW_TIMES = Window(moments=5)


def plan_aggregates(schema: Schema, label_width: int) -> dict[str, list[Feature]]:
    """By family. A past label is `label_width` numbers."""
    families: dict[str, list[Feature]] = {"windows": []}
    for path in schema.event_paths:
        families["windows"] += [*_counts(path, schema.window), *_means(path, schema, label_width)]
    if not schema.task_features:
        return families
    paths = [path for path in schema.event_paths if path.end != PAST_LABELS]
    own = [path for path in paths if len(path.steps) == 1]
    families["windows"] += [feature for path in own for feature in _ranges(path, schema)]
    if schema.candidates:  # a ranker repeats them for each candidate, and they order none
        return families
    for name, plan in ("totals", _totals), ("rhythm", _rhythm), ("decay", _decay):
        families[name] = [feature for path in paths for feature in plan(path, schema)]
    families["variety"] = [feature for path in paths for feature in _variety(path, schema)]
    for path in schema.far_paths:
        if turning_place(path):
            families.setdefault("peers", []).extend(_peers(path, schema))
        elif path.steps[-1].kind == "parent":
            families.setdefault("other parents", []).extend(_other_parents(path, schema))
        else:
            families.setdefault("grandchildren", []).extend(_grandchildren(path, schema))
    return families


def plan_item_aggregates(schema: Schema, item: str) -> list[Feature]:
    """Of a recommendation's items: how new and how busy each is, and what its events hold."""
    keys = [(child, key) for child, key, parent in schema.links if parent == item]
    paths = [KeyPath(item, (Step("all", child, their_keys=(key,)),)) for child, key in keys]
    paths = [path for path in paths if path.end in schema.tables]
    features = []
    for path in paths:
        features += [Feature(path, None, "recency"), Feature(path, None, "tenure")]
        features += _brief_counts(path, schema.window)
    for window in Window(0, "latest"), Window():
        for path in paths:
            features += _in_windows(_averages(path, schema), window)
    kinds = schema.kinds  # which lack the spreads of fills
    return [f for f in features if f.column in (None, *kinds[f.table])][:_MOST_OF_ITEMS]


def _brief_counts(path: KeyPath, window: int) -> list[Feature]:
    return [Feature(path, None, "log count", Window(window // share)) for share in (3, 10)]


def _counts(path: KeyPath, window: int) -> Iterator[Feature]:
    yield Feature(path, None, "log count")
    for multiple in WINDOWS:
        yield Feature(path, None, "log count", Window(window * multiple))
    yield Feature(path, None, "recency")
    yield Feature(path, None, "tenure")


def _means(path: KeyPath, schema: Schema, label_width: int) -> Iterator[Feature]:
    """They look back from the latest event, so that a pause does not empty them."""
    if path.end == PAST_LABELS:
        parts = range(min(label_width, MOST_LABEL_VALUES))
        means = [Feature(path, "label", "mean", part=part) for part in parts]
    else:
        means = _averages(path, schema)
    multiples = WINDOWS if len(path.steps) == 1 else WINDOWS[1:2]
    recent = [Window(schema.window * multiple, "latest") for multiple in (0, *multiples)]
    return _in_windows(means, Window(), *recent)


def _ranges(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    """Of an entity's own events: each number's extremes and trend, and each NULL share."""
    numbers = _columns(path, schema, "numerical")
    columns = numbers + _columns(path, schema, "categorical")
    short, middle, _ = (Window(schema.window * multiple, "latest") for multiple in WINDOWS)
    for reduction, window in ("minimum", middle), ("maximum", middle), ("trend", short):
        yield from (Feature(path, column.name, reduction, window) for column in numbers)
    for window in Window(), middle:
        yield from (Feature(path, column.name, "null share", window) for column in columns)


def _totals(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    numbers = _columns(path, schema, "numerical")
    totals = [Feature(path, column.name, "total") for column in numbers]
    yield from _in_windows(totals, Window(), *(Window(schema.window * m) for m in WINDOWS[:2]))
    yield from (Feature(path, column.name, "spread") for column in numbers)


def _rhythm(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    spans = (Window(schema.window * multiple) for multiple in WINDOWS)
    yield from _in_windows([Feature(path, None, "returns")], Window(), *spans)
    pauses = [Feature(path, None, "pause"), Feature(path, None, "overdue")]
    yield from _in_windows(pauses, Window(), _FEW_TIMES)
    yield Feature(path, None, "pause spread")
    yield Feature(path, None, "rate")


def _decay(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    yield Feature(path, None, "decayed count", Window(schema.window))
    yield from _brief_counts(path, schema.window)
    yield from (mean._replace(reduction="decayed mean") for mean in _averages(path, schema))


def _variety(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    columns = _columns(path, schema, "categorical")
    varied = [Feature(path, c.name, "distinct") for c in columns if len(c.vocabulary) > 2]
    return _in_windows(varied, Window(), Window(schema.window * WINDOWS[1]))


def _other_parents(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    """Such as the prices of the products that a customer bought, and how many those were."""
    recent = Window(schema.window * WINDOWS[1])
    yield from _in_windows([Feature(path, None, "distinct")], Window(), recent)
    yield from _in_windows(_averages(path, schema), Window(), _FEW_TIMES)


def _grandchildren(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    yield from _counts(path, schema.window)
    recent = (Window(schema.window * multiple, "latest") for multiple in (0, WINDOWS[1]))
    yield from _in_windows(_averages(path, schema), Window(), *recent)
    yield from _totals(path, schema)


def _peers(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    """Such as how often the films that a viewer saw last have been rated, and how well."""
    recent = Window(schema.window * WINDOWS[1])
    yield from _in_windows([Feature(path, None, "log count")], Window(), recent)
    yield from (mean for mean in _averages(path, schema) if mean.part is None)


def _averages(path: KeyPath, schema: Schema) -> list[Feature]:
    """The mean of each number, then the shares of the commonest categories."""
    columns = _all_columns(path, schema)
    means = [Feature(path, c.name, "mean") for c in columns if c.kind == "numerical"]
    for column in _columns(path, schema, "categorical"):
        codes = range(min(_CATEGORIES, max(len(column.vocabulary) - 1, 1)))
        means += [Feature(path, column.name, "share", part=code) for code in codes]
    return means


def _columns(path: KeyPath, schema: Schema, kind: str) -> list[Column]:
    return [c for c in _all_columns(path, schema) if c.kind == kind and not c.spread]


def _all_columns(path: KeyPath, schema: Schema) -> list[Column]:
    return schema.event_columns.get(path.end, schema.columns[path.end])


def _in_windows(features: list[Feature], *windows: Window) -> Iterator[Feature]:
    return (feature._replace(window=window) for window in windows for feature in features)
