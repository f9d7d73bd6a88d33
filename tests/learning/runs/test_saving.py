import json
import shutil
import subprocess
import sys
import tracemalloc

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors.numpy

import surefoot
from surefoot import distributions
from surefoot._files import storage
from surefoot.errors import RunFolderError, SettingError, SpaceError

from support.build import quick_train, same_bits
from support.envs import Counter, JaxTarget, box


def far_from_zero():
    return Counter(9, offset=100, action_space=box(-2, 2))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train("trpo", far_from_zero, updates=3, out=tmp_path_factory.mktemp("runs") / "a" / "b")


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_the_folder_holds_the_metrics_and_every_resolved_setting(run):
    assert [strict(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()] == run.metrics
    assert run.metrics[0]["episode/return"] is None
    record = strict((run.folder / "run.json").read_text())
    assert record["format"] == 1 and record["algorithm"] == "trpo" and "jax" in record["versions"]
    assert record["settings"]["hidden"] == [8] and record["recipe_settings"]["cg_steps"] == 10


def test_a_policy_can_be_saved_alone(run, tmp_path):
    path = surefoot.save(run.policy, tmp_path / "new" / "policy.safetensors")
    assert same_bits(surefoot.load(path)._model, run.policy._model)
    with pytest.raises(SettingError, match=r"must end in \.safetensors"):
        surefoot.save(run.policy, tmp_path)
    with pytest.raises(SettingError, match=r"such as run\.policy"):
        surefoot.save(run, path)


def test_a_new_process_acts_the_same(run):
    program = "import sys, surefoot; p = surefoot.load(sys.argv[1]); print([float(p.act([104])[0][0]), p.value([104])])"
    output = subprocess.run([sys.executable, "-c", program, run.folder], capture_output=True, text=True, check=True)
    assert json.loads(output.stdout) == [run.policy.act([104])[0][0], run.policy.value([104])]


def test_the_saved_normalisers_are_those_of_the_last_update_and_evaluation_leaves_them(run):
    policy = surefoot.load(run.folder)
    assert policy._model.normalizers.observations["observation"].count == 48
    surefoot.evaluate(policy, far_from_zero, episodes=2)
    assert same_bits(policy._model, run.policy._model)


def test_sampling_follows_the_generator(run):
    first, again, other = (
        run.policy.act([104], deterministic=False, rng=np.random.default_rng(s))[0] for s in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("obs", "message"), [([1, 2], "has shape"), ([np.nan], "NaN"), (None, "NaN"), ("x", "not an array")]
)
def test_act_explains_a_bad_observation(run, obs, message):
    with pytest.raises(SpaceError, match=message):
        run.policy.act(obs)


def test_evaluation_refuses_another_environment(run):
    with pytest.raises(SpaceError, match="The policy observes"):
        surefoot.evaluate(run.policy, "CartPole-v1")
    with pytest.raises(SpaceError, match="The policy acts in"):
        surefoot.evaluate(run.policy, Counter)


def test_a_folder_that_holds_a_run_is_refused_and_untouched(copy):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    with pytest.raises(RunFolderError, match="already holds a run"):
        quick_train("trpo", Counter, out=copy)
    assert {path: path.read_bytes() for path in copy.iterdir()} == before
    with pytest.raises(RunFolderError, match="is a file"):
        quick_train("trpo", Counter, out=copy / "run.json")
    with pytest.raises(RunFolderError, match="Cannot write"):
        quick_train("trpo", Counter, out=copy / "run.json" / "inside")


def test_without_out_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert quick_train("trpo", far_from_zero).folder is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"relu", b"tanh"),
    ],
)
def test_a_cut_off_or_altered_file_is_refused(copy, damage):
    path = copy / "policy.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RunFolderError, match="damaged"):
        surefoot.load(copy)


def test_a_newer_format_is_refused(copy):
    arrays, record = storage.read_arrays(copy / "policy.safetensors", "policy")
    storage.write_arrays(copy / "newer.safetensors", arrays, record | {"format": 99})
    storage.write_json(copy / "run.json", {"format": 99})
    for path in (copy, copy / "newer.safetensors"):
        with pytest.raises(RunFolderError, match=r"format 99.*Upgrade"):
            surefoot.load(path)
    with pytest.raises(RunFolderError, match=r"format 99.*Upgrade"):
        surefoot.save(surefoot.load(copy / "policy.safetensors"), copy / "newer.safetensors")


def test_init_starts_from_a_policy_under_another_algorithm(run):
    sizes = {"num_envs": 2, "rollout_steps": 8, "steps": 16}
    policies = [run.policy]
    longer = sizes | {"steps": 48, "seed": 1, "callback": lambda report: policies.append(report.policy)}
    again = surefoot.train("ppo", far_from_zero, init=run.folder, **longer)
    # Each update moves on from the last, and the first from what was given: its critic, normaliser and policy.
    visited = [[100 + t] for t in range(8)]
    first = again.metrics[0]
    [before, after] = ([x.distribution(obs) for obs in visited] for x in policies[:2])
    assert first["value/mean"] == pytest.approx(np.mean([run.policy.value(obs) for obs in visited]), rel=0.2)
    assert (
        0
        < first["policy/kl"]
        == pytest.approx(np.mean([a.kl(b) for a, b in zip(before, after, strict=True)]), rel=0.02)
    )
    assert len({policy.get_weights().tobytes() for policy in policies}) == 4
    with pytest.raises(SettingError, match="init does not fit"):
        surefoot.train("ppo", far_from_zero, init=run.policy, hidden=[5], **sizes)


def test_init_applies_a_new_standard_deviation(run):
    wide = quick_train("trpo", far_from_zero, init=run.policy, initial_std=2.0, max_kl=1e-8).policy
    assert np.exp(wide.distribution([104]).unit.log_std) == pytest.approx(2, rel=1e-3)
    assert wide.act([104])[0] == pytest.approx(run.policy.act([104])[0], abs=1e-2)


def test_the_weights_as_one_vector(run):
    weights = run.policy.get_weights()
    assert weights.shape == (8 + 8 + 8 + 1 + 1,)  # two layers with their biases, and a standard deviation
    zero = run.policy.with_weights(0 * weights)
    assert zero.act([104])[0] == 0 != run.policy.act([104])[0] and zero.value([104]) == run.policy.value([104])
    assert same_bits(zero.with_weights(weights.tolist())._model, run.policy._model)
    for bad, message in [(weights[1:], "shape"), (weights * np.nan, "NaN")]:
        with pytest.raises(SpaceError, match=message):
            run.policy.with_weights(bad)


def test_a_file_is_written_as_the_safetensors_library_reads_it(tmp_path):
    kinds = [bool, np.uint8, np.int16, np.float16, np.uint32, np.float32, np.int64, np.float64]
    arrays = {f"{kind.__name__}{shape}": np.ones(shape, kind) for kind in kinds for shape in [(), (0, 2), (3,)]}
    storage.write_arrays(tmp_path / "file", arrays | {"strided": np.arange(6).reshape(2, 3).T}, {})
    read = safetensors.numpy.load_file(tmp_path / "file")
    assert read.pop("strided").tolist() == [[0, 3], [1, 4], [2, 5]]
    np.testing.assert_equal(read, arrays)
    assert all(read[name].dtype == array.dtype for name, array in arrays.items())


def test_writing_a_checkpoint_copies_no_array(tmp_path):
    large = np.ones(10**7, np.uint8)
    tracemalloc.start()
    storage.write_arrays(tmp_path / "file", {"large": large}, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 10 < (tmp_path / "file").stat().st_size


def network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 8, 1, key=key)


class NarrowGaussian(distributions.Distribution):
    mean: jax.Array

    def sample(self, key):
        return self.mean + 0.25 * jax.random.normal(key, self.mean.shape)

    def mode(self):
        return self.mean

    def log_prob(self, sample):
        return jax.scipy.stats.norm.logpdf(sample, self.mean, 0.25).sum(-1)

    def entropy(self):
        return (0 * self.mean + 1.4189385 + np.log(0.25)).sum(-1)

    def kl(self, other):
        return (((self.mean - other.mean) / 0.25) ** 2).sum(-1) / 2


class NarrowHead(eqx.Module):
    size: int

    def __init__(self, space):
        self.size = space.shape[0]

    def __call__(self, outputs, mask):
        return NarrowGaussian(outputs)


def test_own_networks_and_distribution_train_save_and_load(tmp_path):
    own = {"policy_network": network, "critic_network": network, "distribution": NarrowHead}
    run = quick_train("trpo", JaxTarget(), updates=30, num_envs=16, out=tmp_path, **own)
    assert surefoot.evaluate(run.policy, JaxTarget(), episodes=40).mean > -0.15
    policy = surefoot.load(tmp_path, **own)
    assert (policy.act([0.5]), policy.value([0.5])) == (run.policy.act([0.5]), run.policy.value([0.5]))
    with pytest.raises(SettingError, match="pass distribution= again"):
        surefoot.load(tmp_path)
    with pytest.raises(SettingError, match="does not fit"):
        surefoot.load(tmp_path, **own | {"policy_network": lambda i, o, key: eqx.nn.Linear(i, o, key=key)})
