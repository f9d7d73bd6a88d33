"""What a review says beside its figures."""

from collections.abc import Mapping

from surefoot._control.review.cases import Finding
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.review.findings import all_holds
from surefoot._control.review.margins import margin_notes
from surefoot._control.review.survey import Survey
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.unavoidable import on_off_inputs

_ROUGH_MODEL = (
    "The model is rough, so a controller that passes in it may still lose the plant. "
    "Put it on trial, with the logged controller ready to take over."
)


def cautions(problem: Problem, findings: Mapping[str, Finding]) -> list[str]:
    """Say what must be known even of a controller that passes."""
    on_the_model = [_ROUGH_MODEL] if problem.is_rough else []
    return on_the_model + _on_lost_sensors(problem, findings)


def _on_lost_sensors(problem: Problem, findings: Mapping[str, Finding]) -> list[str]:
    value, case = findings.get("lost_sensor_excess", Finding(None))
    is_judged = any(each.key == "lost_sensor_excess" and not each.is_met(value) for each in problem.criteria)
    if value is None or case is None or value <= 0 or is_judged:
        return []
    return [
        f"When the sensors are lost, the safe command breaks a limit, as where {case.in_words(problem)}. "
        "The plant needs a protection of its own for that."
    ]


def notes_on(loop: ClosedLoop, found: Survey, findings: Mapping[str, Finding]) -> list[str]:
    """Say what was left out of the figures."""
    problem = loop.problem
    drawn = found.drawn
    holds = all_holds(found)
    notes = []
    unreachable = holds.is_unreachable[:drawn].sum()
    if unreachable and not problem.spec.tracked:
        notes.append(
            f"At {unreachable} of {drawn} operating points no command would keep the limits if the disturbances stayed "
            "as they are there. They are left out of the holds and the margins."
        )
    elif unreachable:
        notes.append(
            f"At {unreachable} of {drawn} operating points the set point is unreachable: the plant cannot rest there "
            "within its actuators' bounds. They are left out of the holds' figures and the margins."
        )
    if holds.is_driven.any():
        notes.append(
            "The plant keeps swinging under a steady command, as under a periodic load. That swing counts in the cost "
            "and against the limits, and is left out of the ripple and the figures of steps and loads."
        )
    if holds.is_batch.any() and not problem.spec.tracked:
        notes.append("The task has a terminal cost, so it is a batch, and its limits count only until its end.")
    elif holds.is_batch.any():
        notes.append(
            "The plant never comes to rest, as in a batch. Where a long hold went wrong for that reason, the offset "
            "and the ripple are those of the last quarter of one duration, and the limits count only until its end."
        )
    for name, course in problem.scenarios.courses.items():
        if course.fixed_count is not None:
            profiles = "one fixed profile" if course.fixed_count == 1 else f"{course.fixed_count} fixed profiles"
            notes.append(
                f"{name} has {profiles}, which any tuning on this task has seen too. "
                "To try others, assess the controller on a task that has them."
            )
    if problem.spec.limits and not problem.process.dynamics.is_known_between_ticks:
        notes.append("The plant is known only at its ticks, so a limit that is passed between two would not be seen.")
    if problem.spec.limits and "lost_sensor_excess" not in findings and not loop.is_guarded:
        notes.append("The controller has no guard and so no safe command, and no lost sensor was played.")
    if not loop.is_compiled:
        notes.append("The loop calls out to Python, so only three holds were long ones.")
    return notes + _of_hardware(problem) + margin_notes(loop, found.steps, found.margins)


def _of_hardware(problem: Problem) -> list[str]:
    if problem.process.is_ideal:
        return []
    notes = ["The margins are those of moves that are large beside any resolution, dead band or gap between levels."]
    if problem.unavoidable:
        amounts = ", ".join(f"{amount:.3g} for {key}" for key, amount in problem.unavoidable.items())
        notes.append(f"The default bounds include what those make unavoidable: {amounts}.")
    if switches := on_off_inputs(problem.spec):
        notes.append(
            f"No margin is asked by default of an input with two levels, which must cycle: {', '.join(switches)}."
        )
    return notes
