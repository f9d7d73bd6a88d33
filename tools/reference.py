"""Write the manual's reference of settings and metrics from the code.

python tools/reference.py
"""

import inspect
import re
from pathlib import Path

from surefoot import SurefootError, recipes, terms
from surefoot._learning.update.algorithm import Lengths
from surefoot._learning.update.model_based import ModelBased
from surefoot._learning.update.pathwise import Pathwise
from surefoot._settings.recipe import RECIPE_GROUPS
from surefoot._settings.run import ModelSettings, RunSettings
from surefoot._settings.setting import default_as_text, settings_of, values_of
from surefoot._workflows.training.request import make_plan

import metric_keys

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by tools/reference.py. Change the code, then run `make reference`. -->"


def table(headings, rows):
    """Write a Markdown table."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(map(table_line, lines))


def table_line(cells):
    escaped = [cell.replace("|", "\\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


def shown(value):
    """Write a default for a cell of a table."""
    if value is inspect.Parameter.empty:
        return "required"
    text = default_as_text(value)
    if "→" in text:
        return re.sub(r"(?<=→ )([^;]+)", r"`\1`", text).replace(";", ",")
    return text if text == "none" else f"`{text}`"


def by_recipe(defaults):
    """Write each recipe's default. Recipes that agree share an entry."""
    groups = {}
    for recipe, default in defaults.items():
        groups.setdefault(shown(default), []).append(recipe)
    return "; ".join(f"{default} ({listed(names)})" for default, names in groups.items())


def listed(names):
    """List these recipes, or all but the others if that is shorter."""
    others = [name for name in recipes._BY_NAME if name not in names]
    return f"all but {', '.join(others)}" if 0 < len(others) < len(names) else ", ".join(names)


def row(name, setting, default):
    meaning = setting.help
    if setting.only_with:
        other, values = setting.only_with
        choices = f"one of {', '.join(values)}" if len(values) > 1 else values[0]
        meaning += f" Only where `{other}` is {choices}."
    return [f"`{name}`", meaning, setting.kind.wanted, default]


def built(recipe):
    """Build a recipe with its defaults, and with a limit on cost if it takes one."""
    return recipe(cost_limits="cost=1") if "cost_limits" in inspect.signature(recipe).parameters else recipe()


def general_defaults(recipe):
    """Return a recipe's defaults of run and model settings. Lengths that it works out are put into words."""
    algorithm = built(recipe)
    defaults = dict(algorithm.defaults)
    if isinstance(algorithm, Pathwise):
        updates, _ = algorithm._default_lengths(Lengths(1, 1, 1, frozenset()), time_limit=1, num_envs=1)
        steps, _ = algorithm.windowed._default_lengths(Lengths(1, 1, 1, frozenset()), time_limit=1, num_envs=1)
        defaults["steps"] = f"as many as make {steps} updates, or {updates} on whole episodes"
        defaults["rollout_steps"] = f"{defaults['rollout_steps']}, or the time limit on whole episodes"
    if isinstance(algorithm, ModelBased):
        episodes, _ = algorithm.differentiable._default_lengths(Lengths(1, 1, 1, frozenset()), time_limit=1, num_envs=1)
        defaults["steps"] = f"{defaults['steps']}, or {episodes} episodes of a task"
        defaults["rollout_steps"] = "a fixed share of the steps"
    return defaults


def refused_settings(recipe):
    """List the general settings that a recipe answers with an error."""
    required = {"cost_limits": "cost=1"} if "cost_limits" in inspect.signature(recipe).parameters else {}
    refused = []
    for name, value in {"extra_terms": [terms.Entropy()], "replay_data": "log.csv"}.items():
        try:
            make_plan(recipe, None, required | {name: value})
        except SurefootError:
            refused.append(name)
    return refused


def general_rows(group):
    """Yield the row of each setting in a group, with its default and those of the recipes that have their own."""
    recipe_defaults = {name: general_defaults(recipe) for name, recipe in recipes._BY_NAME.items()}
    for name, default in values_of(group()).items():
        overrides = by_recipe({recipe: values[name] for recipe, values in recipe_defaults.items() if name in values})
        defaults = f"{shown(default)}; {overrides}" if overrides else shown(default)
        yield row(name, settings_of(group)[name], defaults)


def recipe_rows(settings):
    """Yield the row of each of these settings, with the default in each recipe that takes it."""
    signatures = {name: inspect.signature(recipe).parameters for name, recipe in recipes._BY_NAME.items()}
    for name, setting in settings.items():
        defaults = {recipe: parameters[name].default for recipe, parameters in signatures.items() if name in parameters}
        yield row(name, setting, by_recipe(defaults))


def settings_page():
    headings = ["Setting", "Meaning", "Takes", "Default"]
    recipe_sections = [
        f"### {title.capitalize()}\n\n{table(headings, recipe_rows(settings))}"
        for title, settings in RECIPE_GROUPS.items()
    ]
    return [
        "# Settings",
        "A setting is a keyword of `train`, a key of a config file, and a flag: `max_kl` is `--max-kl`. "
        "`surefoot train trpo --help` lists those of one recipe, with its own defaults.",
        "## Run settings",
        table(headings, general_rows(RunSettings)),
        "## Model settings",
        table(headings, general_rows(ModelSettings)),
        "## Recipe settings",
        "A recipe accepts only those that give it a default.",
        *recipe_sections,
    ]


def metrics_page():
    def keys(meanings):
        return table(["Key", "Meaning"], ([f"`{key}`", meaning] for key, meaning in meanings.items()))

    return [
        "# Metrics",
        "Each update gives one dict: a line of `metrics.jsonl`. A value that does not exist on a line is `null`.",
        keys(metric_keys.RUN),
        "## Of a critic",
        "These follow `value/` or `q/`, and are in normalised rewards.",
        keys(metric_keys.CRITIC),
        "## Of a phase",
        "These follow `policy/`, `value/`, `q/` or `network/NAME/`, by the part that the phase trains. "
        "A second such phase is `policy2/`, "
        "and a term's key that is already taken ends in the term's index, as in `max_kl_2`.",
        keys(metric_keys.PHASE),
    ]


def pages():
    """Return the text of each page, by its path."""
    blocks = {"settings.md": settings_page(), "metrics.md": metrics_page()}
    return {FOLDER / name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
