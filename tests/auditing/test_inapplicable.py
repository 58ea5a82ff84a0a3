import numpy as np
import pyarrow as pa
import pytest

from rdl_pemix.missingness.inapplicable import Decider, find_rules

RNG, ROWS = np.random.default_rng(0), 2000
AGE, STATUS, STUDY = (
    RNG.integers(90, size=ROWS),
    RNG.integers(9, size=ROWS),
    RNG.integers(200, size=ROWS),
)
NOISE, TIMES = RNG.random(ROWS), np.arange(ROWS)
DECIDERS = [
    Decider("t", "age", pa.array(AGE)),
    Decider("t", "statusId", pa.array(STATUS)),
    Decider("t", "sensor", pa.array(map(str, STUDY))),
    Decider("t", "year", pa.array(TIMES // 400)),
    Decider("studies", "sort", pa.array(["trial", "survey"] * 100), "study", STUDY),
    Decider("studies", "name", pa.array(map(str, range(200))), "study", STUDY),
]


@pytest.mark.parametrize(
    ("null", "rule"),
    [
        (AGE < 18, "when age is below 18"),
        ((STATUS != 1) & (NOISE > 0.01), "unless statusId is '1'"),
        ((STATUS == 4) | (NOISE < 0.05), "when statusId is '4'"),
        (STUDY % 2 == 1, "when studies.sort is 'survey'"),
        (NOISE < 0.95, None),
        (np.where(STATUS == 4, 0.8, 0.05) > NOISE, None),  # it only makes a NULL likelier
        (TIMES < 800, None),  # a late start
        (STUDY < 50, None),  # an outage at some parents
    ],
)
def test_rules_are_found_only_where_a_column_decides(null, rule):
    found = find_rules({"x": null}, DECIDERS, TIMES)
    assert [str(r) for r in found.values()] == [f"does not apply {rule}"] * bool(rule)
