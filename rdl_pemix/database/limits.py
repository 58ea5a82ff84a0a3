"""The largest input that the package takes."""

from rdl_pemix.errors import InputError

LIMITS = {"tables": 500, "columns": 1_000, "categories": 1_000_000, "classes": 10_000}


def check_limit(what: str, count: int, where: str) -> None:
    if count > LIMITS[what]:
        fix = "Read it as text, or leave it out" if what == "categories" else "Leave some out"
        raise InputError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}. {fix}.")
