import base64
import html.parser
import json
import re

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats

import surefoot
from surefoot._cli.main import main
from surefoot._tools.reports.figure import _curves
from surefoot._tools.reports.logs import read_groups
from surefoot._tools.reports.statistics import bootstrap_interval, interquartile_mean
from surefoot.errors import RunFolderError, SettingError

from support.build import quick_train
from support.envs import Counter

HOSTILE = '_<script>alert("$x^$")</script>'


def write_run(folder, final, algorithm="trpo", seed=0, steps=2000, **recipe_settings):
    """Twenty updates, of which the last two have a mean return of `final`."""
    folder.mkdir(parents=True)
    settings = {"seed": seed, "steps": steps, "workers": 1 + seed % 2}
    record = {"algorithm": algorithm, "env": "Task-v0", "settings": settings, "recipe_settings": recipe_settings}
    (folder / "run.json").write_text(json.dumps({"format": 1, **record}))
    episodes = [(1, 0.0)] * 17 + [(0, None), (3, final - 1.0), (1, final + 3.0)]
    health = {"policy/kl": 0.008, "policy/max_kl": 0.01, "policy/step_fraction": 1, "policy/entropy": 0.5}
    lines = [
        {"step": 100 * n, "seconds": n / 2, "episode/count": count, "episode/return": mean, **health}
        for n, (count, mean) in enumerate(episodes, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"step": 21')


@pytest.fixture
def runs(tmp_path):
    for seed, final in enumerate([10, 20, 30, 1000]):
        write_run(tmp_path / "wide" / f"seed-{seed}", final, seed=seed, max_kl=0.1, gamma=0.9)
    write_run(tmp_path / "narrow", 50, max_kl=0.01, gamma=0.9)
    write_run(tmp_path / "<b>other", 5, algorithm=HOSTILE, steps=9000, clip=0.2)
    return tmp_path


@pytest.mark.parametrize("count", [3, 5, 8, 30])
def test_the_statistics_agree_with_scipy(count):
    values = np.random.default_rng(count).normal(size=count)
    assert interquartile_mean(values) == pytest.approx(scipy.stats.trim_mean(values, 0.25))
    theirs = scipy.stats.bootstrap(
        [values], lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    assert bootstrap_interval(values) == pytest.approx(list(theirs.confidence_interval), abs=0.1)


def test_runs_are_grouped_by_what_differs(runs, capsys):
    narrow, wide, other = surefoot.compare([runs, runs / "narrow"]).groups
    assert (narrow.label, narrow.returns, narrow.interval) == ("trpo max_kl=0.01", [50], None)
    assert (wide.label, wide.returns, wide.iqm) == ("trpo max_kl=0.1", [10, 20, 30, 1000], 25)
    assert (other.label, other.unfinished) == (HOSTILE, 1)
    assert main(["compare", str(runs)]) == 0
    assert re.search(r"max_kl=0.1 +4 +25 +10 to 1000 +2,000 +10\n", capsys.readouterr().out)


def test_the_report_stands_alone_and_keeps_names_as_text(runs):
    surefoot.compare(runs, runs / "out" / "report.html")
    tags = []
    texts = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((runs / "out" / "report.html").read_text(encoding="utf-8"))
    assert HOSTILE in texts and not {"script", "b", "link"} & {name for name, _ in tags}
    [source] = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    figure = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()
    assert "<script" not in figure and "alert" in figure and "Step fraction" in figure


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_a_figure_is_written_in_each_format(runs, suffix, start):
    assert main(["plot", str(runs / "wide"), "--out", str(runs / f"curves.{suffix}")]) == 0
    assert (runs / f"curves.{suffix}").read_bytes().startswith(start)


def test_bad_requests_are_named(runs):
    with pytest.raises(RunFolderError, match="no run at"):
        surefoot.compare([runs, runs / "absent"])
    with pytest.raises(SettingError, match=r"must end in \.png"):
        surefoot.plot(runs, runs / "curves.txt")


def test_a_repeated_seed_is_one_sample(tmp_path):
    finals = np.random.default_rng(0).normal(size=5).tolist()
    for seed, final in enumerate(finals):
        write_run(tmp_path / "first" / f"seed-{seed}", final, seed=seed)
    for seed in (0, 0, 3):
        write_run(tmp_path / f"again-{len(list(tmp_path.iterdir()))}", finals[seed], seed=seed)
    [once], [repeated] = (surefoot.compare(folder).groups for folder in (tmp_path / "first", tmp_path))
    assert (repeated.iqm, *repeated.interval) == pytest.approx((once.iqm, *once.interval))
    assert "8 of 5 seeds" in str(surefoot.compare(tmp_path))
    [logs] = read_groups(tmp_path).values()
    assert len(_curves(logs, "episode/return", "step")[1]) == 5
    assert surefoot.compare([tmp_path / "again-1", tmp_path / "again-2"]).groups[0].interval is None


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """A folder of two seeds, and the mean return of each one's deterministic policy on three episodes."""
    folder = tmp_path_factory.mktemp("seeds")
    env_kwargs = {"g": 3.0, "max_episode_steps": 8}
    runs = [quick_train("a2c", "Pendulum-v1", seed=n, env_kwargs=env_kwargs, out=folder / f"seed-{n}") for n in (0, 1)]
    return folder, [surefoot.evaluate(run, "Pendulum-v1", episodes=3, env_kwargs=env_kwargs).mean for run in runs]


def test_eval_plays_each_seed_of_a_folder(seeds, capsys):
    folder, means = seeds
    assert main(["eval", f"mine={folder}", "--episodes", "3"]) == 0
    *each, together = capsys.readouterr().out.splitlines()
    assert [line.split(" ±")[0] for line in each] == [f"mine/seed-{n}: Mean return {means[n]:.5g}" for n in (0, 1)]
    assert together.startswith(f"mine: Interquartile mean {np.mean(means):.5g} over 2 seeds")
    assert main(["export", str(folder), "--out", str(folder / "policy.c")]) == 2
    assert "name one, such as" in capsys.readouterr().err
    with pytest.raises(RunFolderError, match="name one, such as"):
        surefoot.evaluate(folder, "Pendulum-v1")
    with pytest.raises(RunFolderError, match="resume_seeds"):
        surefoot.resume(folder)


def test_compare_scores_the_deterministic_policies(seeds, capsys):
    folder, means = seeds
    [group] = surefoot.compare(folder, episodes=3).groups
    assert group.deterministic_returns == means and group.deterministic_interval == (min(means), max(means))
    assert main(["compare", str(folder), "--episodes", "3"]) == 0
    assert re.search(rf"Deterministic \(IQM\).* {np.mean(means):.5g} ", capsys.readouterr().out, re.DOTALL)


@pytest.mark.long
def test_own_code_goes_to_the_runs_that_had_it_and_the_played_returns_decide_the_order(tmp_path):
    def doubled(env):
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    def negated(env):
        return gym.wrappers.TransformReward(env, lambda reward: -reward)

    quick_train("a2c", Counter, out=tmp_path / "plain")
    quick_train("a2c", Counter, out=tmp_path / "wrapped", wrappers=[doubled])
    with pytest.raises(SettingError, match="pass wrappers= again"):
        surefoot.compare(tmp_path, episodes=1, env=Counter)
    with pytest.raises(SettingError, match="unless episodes"):
        surefoot.compare(tmp_path, env=Counter)
    groups = surefoot.compare(tmp_path, episodes=1, env=Counter, wrappers=[negated]).groups
    assert [(group.iqm, group.deterministic_iqm) for group in groups] == [(3, 3), (6, -3)]
    quick_train("a2c", Counter, out=tmp_path / "other", wrappers=[negated])
    with pytest.raises(SettingError, match="differ in their wrappers"):
        surefoot.compare(tmp_path, episodes=1, env=Counter, wrappers=[doubled])
