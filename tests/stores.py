"""One small schema with declared keys, for every database engine, and what its import must be."""

import relbench

# The composite foreign key lists its columns in another order than the table does.
STORE_SQL = """
CREATE TABLE staff (badge VARCHAR(9) PRIMARY KEY, boss VARCHAR(9) REFERENCES staff (badge));
INSERT INTO staff VALUES ('007', NULL);
INSERT INTO staff VALUES ('7', '007');
CREATE TABLE invoices (
    branch INTEGER, serial INTEGER, clerk VARCHAR(9) REFERENCES staff (badge), issued TIMESTAMP,
    PRIMARY KEY (branch, serial));
INSERT INTO invoices VALUES (1, 2, '7', '2020-03-01 10:00:00'),
    (2, 1, '007', '2020-01-01 00:00:00');
CREATE TABLE lines (
    s INTEGER, b INTEGER, price DECIMAL(6, 2),
    FOREIGN KEY (b, s) REFERENCES invoices (branch, serial));
INSERT INTO lines VALUES (2, 1, 12.50), (1, 2, 21.25), (2, 1, NULL);
"""


def tables_of(folder):
    """As plain RelBench loads them. `get_db` also checks its rules for keys."""
    dataset = relbench.load_dataset(folder)
    dataset.get_db()
    return {name: table.df for name, table in dataset.get_db(False).table_dict.items()}


def changes_of(record):
    return {(c["table"], c["column"], c["what"]): c["count"] for c in record["changes"]}


def assert_is_the_store(folder):
    tables = tables_of(folder)
    staff, invoices, lines = tables["staff"], tables["invoices"], tables["lines"]
    assert staff.badge__original.tolist() == ["007", "7"]
    assert staff.boss.fillna(-1).tolist() == [-1, 0]
    assert invoices[["branch__original", "serial__original", "clerk"]].values.tolist() == [
        [2, 1, 0],
        [1, 2, 1],
    ]
    assert lines.invoices_key.tolist() == [0, 1, 1]
    assert lines.price.fillna(-1).tolist() == [21.25, 12.5, -1]
    assert lines.issued.tolist() == invoices.issued[[0, 1, 1]].tolist()
