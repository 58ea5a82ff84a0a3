"""What `Model.check` returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rdl_pemix.report.rendering import print_sections
from rdl_pemix.report.report import Report
from rdl_pemix.report.scores import format_number, format_score
from rdl_pemix.report.section import Section, deferred
from rdl_pemix.tasks.task_types import metric_named

_REMEDIES = {
    "none": "the data as they are",
    "undo": "copies dropped, units restored, and false values and labels read as NULL",
    "fill": "lost cells filled from their context",
    "earlier": "the answer from just before the break",
    "refit": "trees that learnt under the same damage",
}
_FIELDS = ["table", "column", "kind", "since", "until", "share", "message"]


class FeedCheck(Report):
    """What `Model.check` returns. Print it, or take it as a table, a dict or an HTML page."""

    @property
    def refusal(self) -> str | None:
        """Why `predict` would refuse these data, or None if it would answer."""
        return self._content["refusal"]

    def findings(self) -> pd.DataFrame:
        """Each broken feed: its table, column and kind, since and until when, and its share."""
        return pd.DataFrame(self._content["findings"], columns=_FIELDS)

    def _title(self) -> str:
        return "The feeds of {dataset}, for {task} at {time}".format(**self._content)

    def _sections(self) -> list[Section]:
        content = self._content
        findings = content["findings"]
        answer = "Predictions can be made." if findings else "No feed is broken."
        sections = [Section("", notes=[content["refusal"] or answer])]
        if findings:
            rows = [[finding["kind"], finding["message"]] for finding in findings]
            plot = deferred("feed_plots", "feeds", findings, content["traces"])
            sections.append(Section("Findings", ["kind", "what happened"], rows, plot=plot))
        if replay := content.get("replay"):
            rows = [["whole data", "", format_score(content["usual_score"]), ""]]
            rows += [
                [name, _REMEDIES[name], format_score(score), "chosen" * (name == content["remedy"])]
                for name, score in content["scores"].items()
            ]
            headers = ["remedy", "", metric_named(content["metric"]).heading, ""]
            title = "The same damage on {labels:,} labels from {first} to {last}".format(**replay)
            notes = [] if content["refusal"] else [price_in_words(content)]
            sections.append(Section(title, headers, rows, notes))
        return sections


def print_demo(shown: Mapping[str, Any]) -> None:
    """Print what each break of the demo cost, and what `predict` did."""
    rows = []
    for case in shown["cases"]:
        check = case["check"]
        rises = [error / shown["whole"] - 1 for error in case["errors"].values()]
        rises.insert(1, check.get("expected_rise", 0))
        none, expected, mended = (f"{rise:+.0%}" for rise in rises)
        answer = "refuses" if check["refusal"] else "answers"
        rows.append([case["break"], none, check["remedy"], expected, mended, answer])
    headers = ["break", "unmended", "remedy", "expected", "real", "predict"]
    title = (
        f"synthetic-shop, {shown['method']}: rise over the whole data's MAE of {shown['whole']:.1f}"
    )
    found = [each["message"] for case in shown["cases"] for each in case["check"]["findings"]]
    print_sections([Section(title, headers, rows), Section("What it found", notes=found)])


def price_in_words(content: Mapping[str, Any]) -> str:
    """What the replay in the `content` of a check says to expect."""
    remedy = content["remedy"]
    title = metric_named(content["metric"]).title
    words = (
        f"Replayed on {content['replay']['labels']:,} past labels, the damage takes {title} from "
        f"{format_score(content['usual_score'])} to {format_score(content['scores']['none'])}"
    )
    if remedy != "none":
        expected = format_score(content["expected_score"])
        words += f", or to {expected} with the remedy {remedy!r} ({_REMEDIES[remedy]})"
    words += f". Expect an error {content['expected_rise']:+.0%} from the usual"
    if content["usual_mean"] is not None:
        means = (format_number(content[name]) for name in ("expected_mean", "usual_mean"))
        words += ", and a mean prediction of {} for {}".format(*means)
    if content["replay"]["learnt"]:
        words += ". The model has learnt those labels, so both scores are too good"
    return f"{words}."
