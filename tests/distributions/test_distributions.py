import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from surefoot import SurefootError
from surefoot import distributions as d

pytestmark = pytest.mark.usefixtures("float64")
MASK = np.array([1, 1, 0, 1])

# Each family is a function of four free parameters.
DISCRETE = {
    "categorical": d.Categorical,
    "masked": lambda p: d.Categorical(p, MASK),
    "tempered": lambda p: d.Categorical(p, MASK).tempered(2.5),
    "mixture": lambda p: d.Categorical(p, MASK).mixed(0.3),
    "bernoulli": lambda p: d.Bernoulli(p[:2] + p[2:]),
    "multi-discrete": lambda p: d.Independent(d.Categorical(p.reshape(2, 2))),
}
CONTINUOUS = {
    "gaussian": lambda p: d.Gaussian(p[0], p[1]),
    "squashed": lambda p: d.SquashedGaussian(p[0], p[1]),
    "beta": lambda p: d.Beta(2 + jnp.exp(p[0]), 2 + jnp.exp(p[1])),
    "gamma": lambda p: d.Gamma(2 + jnp.exp(p[0]), jnp.exp(p[1])),
}
FAMILIES = DISCRETE | CONTINUOUS | {"product": lambda p: d.Product([d.Categorical(p[:2]), d.Gaussian(p[2], p[3])])}
P = np.array([0.3, -0.4, 0.8, 0.1])
Q = np.array([-0.2, 0.1, 0.5, -0.3])


def outcomes_and_weights(name, distribution):
    """Every sample, or a fine quadrature grid of them, with the volume of actions that each stands for."""
    if name in DISCRETE:
        samples = np.array(list(itertools.product([0, 1], repeat=2))) if distribution.mode().ndim else np.arange(4)
        return samples, np.ones(len(samples))
    low, high = {"beta": (-1, 1), "gamma": (0, 80)}.get(name, (-9, 9))
    nodes, weights = special.roots_legendre(600)
    x = (low + high + (high - low) * nodes) / 2
    weights = weights * (high - low) / 2
    if name == "product":
        return (np.repeat([0, 1], len(x)), np.tile(x, 2)[:, None]), np.tile(weights, 2)
    return x[:, None], weights * (1 - np.tanh(x) ** 2 if name == "squashed" else 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_mass_entropy_kl_and_fisher_matrix_by_exact_summation(name):
    family = FAMILIES[name]
    samples, volume = outcomes_and_weights(name, family(P))

    @jax.jit
    def claims(p, q):
        score = jax.jacfwd(lambda at: family(at).log_prob(samples))(p)
        hessian = jax.hessian(lambda at: family(p).kl(family(at)))(p)
        a = family(p)
        b = family(q)
        return a.log_prob(samples), b.log_prob(samples), score, hessian, a.entropy(), a.kl(b), a.kl(a)

    log_p, log_q, score, hessian, entropy, kl, own_kl = jax.device_get(claims(P, Q))
    mass = volume * np.exp(log_p)
    assert mass.sum() == pytest.approx(1, abs=1e-7)
    assert own_kl == 0
    assert entropy == pytest.approx(-mass @ log_p, abs=1e-6)
    assert kl == pytest.approx(mass @ (log_p - log_q), abs=1e-6)
    assert_allclose(hessian, score.T * mass @ score, atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_reproduce_the_entropy_and_kl(name):
    p = FAMILIES[name](P)
    q = FAMILIES[name](Q)
    samples = jax.jit(jax.vmap(lambda key: p.sample(key)))(jax.random.split(jax.random.key(0), 20_000))
    log_p = np.asarray(p.log_prob(samples))
    log_q = np.asarray(q.log_prob(samples))
    assert abs(-log_p.mean() - p.entropy()) < 4 * stats.sem(log_p)
    assert abs((log_p - log_q).mean() - p.kl(q)) < 4 * stats.sem(log_p - log_q)


@pytest.mark.parametrize(
    ("ours", "theirs", "x", "mode"),
    [
        (lambda: d.Gaussian(0.5, np.log(2)), stats.norm(0.5, 2), 1.3, 0.5),
        (lambda: d.Gaussian(0.5, np.log(2)).tempered(4.0), stats.norm(0.5, 4), 1.3, 0.5),
        (lambda: d.Gaussian(0.5, np.log(2)).with_scale(0.1), stats.norm(0.5, 0.1), 0.6, 0.5),
        (lambda: d.Deterministic(jnp.array([0.5])).with_scale(0.1), stats.norm(0.5, 0.1), 0.6, 0.5),
        (lambda: d.Beta(2, 4), stats.beta(2, 4, -1, 2), 0.3, -0.5),
        (lambda: d.Gamma(3, 2), stats.gamma(3, scale=0.5), 0.7, 1),
        (lambda: d.Bernoulli(np.log([3])), stats.bernoulli(0.75), 0, 1),
    ],
)
def test_against_scipy(ours, theirs, x, mode):
    ours = ours()
    assert ours.log_prob(np.array([x])) == pytest.approx(
        theirs.logpmf(x) if hasattr(theirs.dist, "pmf") else theirs.logpdf(x)
    )
    assert ours.entropy() == pytest.approx(theirs.entropy())
    assert ours.mode() == pytest.approx(mode)


@pytest.mark.parametrize(("mean", "std"), [(0, 0.1), (0.7, 0.01), (-2, 0.5), (1, 3), (0, 30), (20, 1)])
def test_the_squashed_entropy_holds_far_into_saturation(mean, std):
    def integrand(x):
        return stats.norm.pdf(x, mean, std) * -2 * np.log(np.cosh(x))

    expected = stats.norm(mean, std).entropy() + integrate.quad(integrand, mean - 10 * std, mean + 10 * std)[0]
    assert d.SquashedGaussian(mean, np.log(std)).entropy() == pytest.approx(expected, abs=1e-6)


def test_masked_options_leave_everything_finite():
    def masked(logits):
        return d.Categorical(logits, np.array([1, 1, 0]))

    old = masked(np.array([0, 0, 7.0]))
    new = np.log([0.25, 0.75, 100])
    assert old.entropy() == pytest.approx(0.693147, abs=1e-6)
    assert old.kl(masked(new)) == pytest.approx(0.143841, abs=1e-6)
    assert_allclose(jax.grad(lambda x: old.kl(masked(x)))(new), [-0.25, 0.25, 0])
    fisher = jax.hessian(lambda x: old.kl(masked(x)))(old.logits)
    assert_allclose(fisher, [[0.25, -0.25, 0], [-0.25, 0.25, 0], [0, 0, 0]])
    assert old.probs[2] == 0 and old.mode() != 2


def test_temperature_mixture_and_greedy_probabilities():
    base = d.Categorical(np.log([0.1, 0.9, 5]), np.array([1, 1, 0]))
    assert_allclose(base.tempered(2.0).probs, [0.25, 0.75, 0])
    assert_allclose(base.mixed(0.5).probs, [0.3, 0.7, 0])
    assert_allclose(base.mixed(0.0).probs, [0.1, 0.9, 0])
    assert_allclose(base.mixed(1.0).probs, [0.5, 0.5, 0])
    assert_allclose(d.Categorical.greedy(np.array([1, 2, 9]), np.array([1, 1, 0]), 0.2).probs, [0.1, 0.9, 0])


def test_a_deterministic_distribution_refuses_what_needs_a_density():
    point = d.Deterministic(jnp.ones(2))
    assert point.sample(jax.random.key(0)).tolist() == point.mode().tolist() == [1, 1]
    for call in (point.entropy, lambda: point.kl(point), lambda: point.log_prob(point.value)):
        with pytest.raises(SurefootError, match="no density"):
            call()
