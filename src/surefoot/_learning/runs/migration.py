"""What earlier releases saved, as today's release would have. No other module knows that there was a past.

Each function leaves a record of today's as it is.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import Tree
from surefoot._core.limits import Limit
from surefoot._core.spaces import ActionLayout, rebuild
from surefoot._learning.runs.costs import breach_of, final_costs
from surefoot._learning.runs.metrics_file import Line
from surefoot._settings.kinds import WEIGHT, Keywords
from surefoot.recipes import _defaults
from surefoot.schedules import ByDimensions

_FIRST_ENTROPY = "dimensions:0=piecewise:0=0.1,0.6=0;1=piecewise:0=0.02,0.6=0"
# Settings that came later, with the values that change nothing.
_ADDED_SETTINGS = {"stagger": False, "noise_smoothing": 1}
_ADDED_FIELDS = {
    "Exploration.caution": 0.0,
    "Exploration.opening": None,
    "Exploration.bearable_std": None,
    "Algorithm.pacing": 0.0,
    "Algorithm.enough_variance": 0.5,
    "Algorithm.patience": None,
    "Algorithm.terminating_gamma": 1.0,
    "Entropy.dilution": 0.0,
    "Lagrangian.least_variation": 0.0,
    "Pathwise.whole_episodes": True,
}
_ADDED_ARRAYS = dict.fromkeys(
    ("advantage_variance", "tally.ended", "tally.terminated", "tally.pairs", "tally.flat", "tally.well_paid"),
    np.zeros((), np.float32),
)
# Settings that are gone, with the field that each filled.
_REMOVED_SETTINGS = {
    "kl_beta": "KLPenalty.beta",
    "critic_samples": "SampledValue.samples",
    "cost_proportional": "Lagrangian.proportional",
}
# What `entropy_weight=None` meant under each recipe that took it.
_ENTROPY_OF_NONE = dict.fromkeys(("cpo", "trpo-lagrangian", "ppo-lagrangian"), str(_defaults.NARROWING_ENTROPY))
# The first release recorded no defaults of parts, and had none that depended on the action space.
_FIRST_DEFAULTS = {
    _defaults.ENTROPY_WEIGHT: _FIRST_ENTROPY,
    _defaults.DILUTED_ENTROPY: _FIRST_ENTROPY,
    _defaults.NOISE_CORRELATION: 0.0,
    _defaults.GAMMA: 0.995,
    _defaults.FAR_GAMMA: 0.995,
    _defaults.GAE_LAMBDA: 0.85,
    _defaults.DAMPING: 0.4,
    _defaults.FIRM_DAMPING: 0.4,
    _defaults.PPO_ENTROPY_WEIGHT: 0.0,
}
# Each pattern matches an earlier path, beside the one that it has today.
_MOVED_FIELDS = {r"^pathwise\.": "phases.0.rule."}
_MOVED_ARRAYS = {
    r"^state\.phases\.0\.rule\.price$": "state.phases.0.terms.1",
    r"^state\.phases\.0\.rule\.hard_keys$": "hard_episodes",
}
_MOVED_MEMORY = {r"\bharness\.watch\.": "harness.law.monitor."}
# A signal that steps was saved as its levels and the ticks of its changes, and is now saved as knots.
_LEVEL = re.compile(r"(?P<scenario>.*\bscenario\.)(?P<kind>setpoints|disturbances)\.(?P<stage>\d)\.(?P<name>.*)", re.S)
_CHANGES = {"setpoints": ["setpoint_change"], "disturbances": ["disturbance_changes.0", "disturbance_changes.1"]}
_ADDED_TO_A_POLICY: dict[str, Any] = {
    "q_form": (),
    "cost_limits": {},
    "columns": (),
    "evaluated_excess": 0,
    "harness": None,
}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Migrate the record of a run, or of a seed that waits for its turn."""
    record = {"code_digests": {}, "wiring": None, "variant": record.get("algorithm_digest")} | record
    if "clone" in record:
        return record
    if (description := record.get("task")) and "dynamics" not in description:
        # That digest also covered how the equations were integrated, which has changed since.
        record["code_digests"] = {name: value for name, value in record["code_digests"].items() if name != "env"}
    if "learner" in record:  # it acted with its policy's own noise
        record["learner"] = {"fixed_std": None} | record["learner"]
    if "part_defaults" not in record:
        record |= {"part_defaults": {}, "replaced_defaults": {str(new): old for new, old in _FIRST_DEFAULTS.items()}}
    record["part_defaults"] = _ADDED_FIELDS | _renamed(record["part_defaults"], _MOVED_FIELDS)
    recipe = record["algorithm"]
    own = dict(record["recipe_settings"])
    if isinstance(recipe, str) and ":" not in recipe:
        removed = {field: own.pop(name) for name, field in _REMOVED_SETTINGS.items() if name in own}
        record["part_defaults"] = record["part_defaults"] | removed
        takes_none = "pacing" in own or recipe.lower().replace("_", "-") == "trpo-q"
        if own.get("entropy_weight", 0) is None and not takes_none:
            own["entropy_weight"] = _ENTROPY_OF_NONE.get(recipe, _FIRST_ENTROPY)
        if recipe.lower() == "trpo":
            own = {"pacing": 0.0, "patience": None} | own
        if recipe.lower().replace("_", "-") == "trpo-diff":
            own = {"whole_episodes": True} | own
    return record | {"settings": _ADDED_SETTINGS | record["settings"], "recipe_settings": own}


def with_first_defaults(record: Mapping[str, Any], tree: Tree) -> Tree:
    """Where a run began before defaults depended on the action space, put in those that it had."""
    replaced = Keywords().read("replaced_defaults", record.get("replaced_defaults", {}))

    def substitute(value: object) -> object:
        is_replaced = isinstance(value, ByDimensions) and str(value) in replaced
        return WEIGHT.read("replaced_defaults", replaced[str(value)]) if is_replaced else value

    return jax.tree.map(substitute, tree)


def policy_record(record: dict[str, Any], metrics: Callable[[], list[Line]]) -> dict[str, Any]:
    """`metrics` are those of the run that it is the last policy of. Only they show whether it broke a limit."""
    has_columns = "columns" in record
    record = _ADDED_TO_A_POLICY | record
    # The first releases' policies, which recorded no columns, act without a mask even where training met one.
    record["masks_met"] = record["masks_met"] and record.pop("masks_required", has_columns)
    if "breach" in record:
        return record
    limits = {key: Limit(*limit) for key, limit in record["cost_limits"].items()}
    lines = metrics() if limits else []
    was_evaluated = any(cost.is_evaluated for cost in final_costs(lines).values())
    has_choices = bool(ActionLayout(rebuild(record["action_space"])).mask_sizes)
    return record | {"breach": breach_of(limits, has_choices, lines) if was_evaluated else None}


def checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    learner = {"replay": None, "columns": ()} | state["learner"]
    learner["arrays"] = _ADDED_ARRAYS | _renamed(learner["arrays"], _MOVED_ARRAYS)
    if state["collector"]:
        state["collector"]["arrays"] = _episode_arrays(state["collector"]["arrays"])
    data_places = 0
    if "places" in (replay := learner["replay"] or {}):
        learner["replay"] = {"uncounted": 0} | replay
        data_places = 2 * max(int(replay["places"]["valid"].sum()) - state["step"], 0)
    for episode in filter(None, (state["collector"] or {}).get("episodes", ())):
        episode.setdefault("follows_callbacks", False)
        episode.setdefault("other_random_states", {})
        if len(episode.get("global_random_states", ())) == 2:
            episode["global_random_states"].append(None)
    return {"env_changes": [], "data_places": data_places} | state | {"learner": learner}


def _episode_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Migrate what a collector saved of the episodes that were under way."""
    arrays = _renamed(arrays, _MOVED_MEMORY)
    # A base's integrator has gained the rounding error of its sum.
    for name in list(arrays):
        if name.endswith("base.rate") and name.replace("base.rate", "base.has_begun") in arrays:
            arrays.setdefault(name.replace("base.rate", "base.rounding"), np.zeros_like(arrays[name]))
    scenarios = [name.removesuffix("setpoint_change") for name in arrays if name.endswith("scenario.setpoint_change")]
    for scenario in scenarios:
        changes = {kind: [arrays.pop(scenario + name) for name in names] for kind, names in _CHANGES.items()}
        levels: dict[tuple[str, str], list[np.ndarray]] = {}
        for level in filter(None, map(_LEVEL.fullmatch, sorted(arrays))):
            if level["scenario"] == scenario:
                levels.setdefault((level["kind"], level["name"]), []).append(arrays.pop(level.string))
        for (kind, name), values in levels.items():
            arrays[f"{scenario}{kind}.{name}.ticks"] = np.repeat(np.stack(changes[kind], -1), 2, -1)
            arrays[f"{scenario}{kind}.{name}.values"] = np.repeat(np.stack(values, -1), 2, -1)[..., 1:-1]
    return arrays


def _renamed(named: dict[str, Any], moves: dict[str, str]) -> dict[str, Any]:
    for pattern, replacement in moves.items():
        named = {re.sub(pattern, replacement, name): value for name, value in named.items()}
    return named
