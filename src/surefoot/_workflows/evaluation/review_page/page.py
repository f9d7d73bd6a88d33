"""The page has the verdict first, then each failure, then the figures, and then the plots behind them."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from surefoot._control.review.review import Review
from surefoot._control.tasks.bands import regulated_outputs
from surefoot._control.tasks.problem import Problem
from surefoot._display.html import listed, table, write_html
from surefoot._display.text import as_text
from surefoot._version import __version__
from surefoot._workflows.evaluation.assessment import Assessment, Cell
from surefoot._workflows.evaluation.review_page.figures import figures_table
from surefoot._workflows.evaluation.review_page.loop_plots import loop_plots
from surefoot._workflows.evaluation.review_page.run_plots import failure_cards, side_by_side, worst_case_plots
from surefoot._workflows.evaluation.review_page.spread_plots import load_plots, step_plots
from surefoot._workflows.evaluation.review_page.summary import Choice, badge, overview, summary_of, verdict_banner
from surefoot._workflows.evaluation.verdicts import page_metadata

# More controllers or grid points than this would make the page too long to read.
_MOST_DRAWN = 12
_NOT_EXAMINED = (
    "The real plant. All evidence comes from the model below, and holds only within its ranges.",
    "Proof. Episodes, operating points and the search are samples, and a worse case may exist.",
    "Large signals. A margin is local to its operating point.",
    "Changes of the plant within an episode, other than steps of its disturbances.",
    "Actuators that stick or fail, sensors that drift, and ticks that come late.",
    "The exported code on its own machine. Run its self-test there.",
)


def write_review_page(path: Path, study: Assessment, env_name: str | None, choice: Choice | None = None) -> None:
    """Without a design's `choice`, the verdict is that of the assessment."""
    summary = summary_of(study, choice)
    leading = sorted(summary.leading, key=lambda cell: cell.passed)[:_MOST_DRAWN]
    others = [cell for cell in study.cells if not any(cell is each for each in summary.leading)]
    others = others[: _MOST_DRAWN - len(leading)]
    problem = next(cell.review._problem for cell in study.cells if cell.review is not None)
    source = "" if env_name is None else f"{escape(env_name)}, "
    task_rows = [[name, _words(value)] for name, value in problem.description().items() if value != {}]
    parts = [
        verdict_banner(summary),
        overview(study, choice),
        *(_why_it_failed(cell) for cell in leading if not cell.passed),
        _comparisons(study, problem),
        "<h2>Figures</h2>",
        figures_table(study, is_of_design=choice is not None),
        *(f"<h2>{escape(cell._label)} {badge(cell.passed)}</h2>{_evidence(cell, is_leading=True)}" for cell in leading),
        _folded(others, left_out=len(study.cells) - len(leading) - len(others)),
        "<h2>What was not examined</h2>",
        listed(_NOT_EXAMINED),
        f"<h2>The task</h2><p>{source}{'assessed' if source else 'Assessed'} by Surefoot {__version__}.</p>",
        table([["", "Value or range"], *task_rows], "words"),
    ]
    title = f"{'Passed' if summary.passed else 'Failed'}: Surefoot review"
    heading = f"Control of {', '.join(each.name for each in regulated_outputs(problem))}"
    write_html(path, title, heading, "\n".join(parts), page_metadata(study))


def _why_it_failed(cell: Cell) -> str:
    return f"<h2>Why {escape(cell._label)} failed</h2>{_failures(cell)}"


def _failures(cell: Cell) -> str:
    return listed(cell._reasons_beside_the_review) + ("" if cell.review is None else failure_cards(cell.review))


def _evidence(cell: Cell, is_leading: bool) -> str:
    review = cell.review
    if review is None:
        return ""
    # The cautions of a leading controller stand beside the verdict.
    notes = [note for note in review.notes if not (is_leading and note in review.cautions)]
    plots = [draw(review) for draw in (step_plots, load_plots, loop_plots, worst_case_plots)]
    return "\n".join([listed(notes), *plots])


def _comparisons(study: Assessment, problem: Problem) -> str:
    """Put the controllers on the same axes, at each point of the grid."""
    groups: dict[str, dict[str, Review]] = {}
    for cell in study.cells:
        if cell.review is not None:
            groups.setdefault(repr(cell.arguments), {})[cell._label] = cell.review
    drawn = [side_by_side(group) for group in list(groups.values())[:_MOST_DRAWN] if len(group) > 1]
    if not any(drawn):
        return ""
    where = "Without noise, at the middle of every range." if problem.spec.tracked else "In each one's first episode."
    return "\n".join([f"<h2>Side by side</h2><p>{where}</p>", *drawn])


def _folded(cells: Sequence[Cell], left_out: int) -> str:
    """The controllers that the verdict is not about are a click away."""
    parts = ["<h2>The other controllers</h2>"] if cells else []
    for cell in cells:
        title = f"<b>{escape(cell._label)}</b> {badge(cell.passed)}"
        content = _failures(cell) + _evidence(cell, is_leading=False)
        parts.append(f"<details><summary>{title}</summary>{content}</details>")
    if left_out:
        parts.append(f"<p>{left_out} more have their figures above, and no plots. Assess fewer to see those.</p>")
    return "\n".join(parts)


def _words(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{as_text(name)} {_words(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return " to ".join(dict.fromkeys(map(_words, value)))
    if value is None:
        return "none"
    return f"{value:.6g}" if isinstance(value, float) else as_text(value)
