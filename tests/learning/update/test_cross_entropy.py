import jax
import numpy as np
from numpy.testing import assert_allclose

from surefoot import CrossEntropy
from surefoot._core.scheduling import at_progress


def test_the_refit_is_the_moments_of_the_best_fifth():
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 3, (200, 4))
    scores = rng.normal(size=200)
    best = vectors[scores > np.quantile(scores, 0.8)]
    mean, std = CrossEntropy(elite_fraction=0.2).refit(jax.numpy.asarray(vectors), scores)
    assert_allclose(mean, best.mean(0), atol=1e-5)
    assert_allclose(std, best.std(0), atol=1e-5)


def test_draws_have_the_deviation_and_the_extra_noise_ends_halfway():
    search = CrossEntropy(20_000, extra_std="piecewise:0=4,0.5=0")
    for progress, expected in [(0, 5), (0.5, 3)]:
        vectors = at_progress(search, progress).draw(np.ones(2), np.full(2, 3.0), jax.random.key(0))
        assert_allclose(vectors.std(0), expected, rtol=0.02)


def test_scores_discount_lucky_starts_and_leave_equal_starts_alone():
    rng = np.random.default_rng(0)
    skill = rng.normal(size=200)
    starts = rng.uniform(-2, 2, (200, 1))
    returns = skill + 5 * starts[:, 0] ** 2
    assert (
        np.corrcoef(returns, skill)[0, 1] < 0.3 < 0.8 < np.corrcoef(CrossEntropy().scores(returns, starts), skill)[0, 1]
    )
    standard = (returns - returns.mean()) / returns.std()
    assert_allclose(CrossEntropy().scores(returns, np.ones((200, 3))), standard, atol=1e-4)
    assert_allclose(CrossEntropy().scores(np.ones(200), starts), 0)
