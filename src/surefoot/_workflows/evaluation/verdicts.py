"""A verdict is what stays of a review once Python has ended. A review's page holds it, and an export repeats it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from surefoot._control.review.review import Review
from surefoot._files.storage import FORMAT, check_format, read_text
from surefoot._settings.documents import parse_json
from surefoot._workflows.evaluation.assessment import Assessment, Cell, label_of
from surefoot.errors import RunFolderError, SettingError
from surefoot.errors._hints import brief

Reviewed: TypeAlias = Review | Assessment | str | os.PathLike[str]
"""A user names a review by itself, by its assessment, or by its page."""
# A page has its verdicts in the meta element of this name.
_META_NAME = "surefoot-verdicts"


class Verdict(NamedTuple):
    """The outcome of reviewing one controller, in sentences.

    Attributes:
        digest: The digest of the controller behind its guard.
        missed: A sentence for each criterion that it did not meet.
        met: A sentence for each one that it met.
        notes: A sentence for each thing that limits the evidence.
    """

    digest: str
    missed: list[str]
    met: list[str]
    notes: list[str]

    @classmethod
    def of(cls, review: Review) -> Self:
        met = []
        for criterion in review._problem.criteria:
            value = review.figures.get(criterion.key)
            if value is not None and criterion.is_met(value):
                met.append(criterion.reason(value))
        return cls(review.digest, review.reasons, met, review.notes)

    @property
    def passed(self) -> bool:
        return not self.missed


def verdict_on(digest: str, reviewed: Reviewed) -> Verdict:
    """Find the verdict on the controller with this digest. If it was reviewed on several tasks, it must pass on all."""
    verdicts = _verdicts_in(reviewed)
    own = [verdict for verdict in verdicts if verdict.digest == digest]
    if not own:
        digests = ", ".join(dict.fromkeys(verdict.digest for verdict in verdicts))
        raise SettingError(
            f"The review is of another controller, or of this one behind another guard: it has the digest {digests}, "
            f"and what is to be exported has {digest}. Assess this one, or if it is a PID or another Controller, "
            "export controller.bind(task)."
        )
    missed = _joined([verdict.missed for verdict in own])
    met = _joined([verdict.met for verdict in own])
    notes = _joined([verdict.notes for verdict in own])
    return Verdict(digest, missed, met, notes)


def verdicts_of(study: Assessment) -> list[Verdict]:
    """Give a verdict for each cell. One that could not be played counts against its controller."""
    digests = {cell.controller: cell.review.digest for cell in study.cells if cell.review is not None}
    return [_of_cell(cell, digests[cell.controller]) for cell in study.cells if cell.controller in digests]


def page_metadata(study: Assessment) -> dict[str, str]:
    """Give what a page must hold, so that it can be named as a review."""
    record = {"format": FORMAT, "verdicts": [verdict._asdict() for verdict in verdicts_of(study)]}
    return {_META_NAME: json.dumps(record)}


def _of_cell(cell: Cell, digest: str) -> Verdict:
    verdict = Verdict(digest, [], [], []) if cell.review is None else Verdict.of(cell.review)
    point = ", ".join(f"{key}={label_of(value)}" for key, value in cell.arguments.items())
    where = f"With {point}: " if point else ""
    missed = [where + sentence for sentence in cell._reasons]
    met = [where + sentence for sentence in verdict.met]
    return verdict._replace(missed=missed, met=met)


def _verdicts_in(reviewed: object) -> list[Verdict]:
    if isinstance(reviewed, Review):
        return [Verdict.of(reviewed)]
    if isinstance(reviewed, str | os.PathLike):
        return _read_page(Path(reviewed).expanduser())
    if not isinstance(reviewed, Assessment):
        raise SettingError(f"review must be a Review, an Assessment or the path of its page, not {brief(reviewed)}.")
    if not reviewed._is_reviewed:
        raise SettingError("That assessment has no review, since it was not made on a Task.")
    return verdicts_of(reviewed)


def _read_page(path: Path) -> list[Verdict]:
    from bs4 import BeautifulSoup, SoupStrainer  # only now, since training reads no page

    page = BeautifulSoup(read_text(path), "html.parser", parse_only=SoupStrainer("meta"))
    element = page.find("meta", attrs={"name": _META_NAME})
    if element is None:
        raise SettingError(f"{path} holds no verdict. Name a page that assess or design wrote for a task.")
    try:
        record = parse_json(str(element.get("content")))
        check_format(record, path)
        return [_from_record(each) for each in record["verdicts"]]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise RunFolderError(f"The verdict in {path} is damaged. Assess the controller again.") from None


def _from_record(record: Mapping[str, Any]) -> Verdict:
    verdict = Verdict(**record)
    for sentences in ([verdict.digest], verdict.missed, verdict.met, verdict.notes):
        if not (isinstance(sentences, list) and all(isinstance(each, str) for each in sentences)):
            raise TypeError("A verdict holds only text.")
    return verdict


def _joined(lists: Sequence[list[str]]) -> list[str]:
    """Join lists of sentences, and say nothing twice."""
    return list(dict.fromkeys(sentence for sentences in lists for sentence in sentences))
