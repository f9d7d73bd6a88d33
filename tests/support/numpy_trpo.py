"""One TRPO update in plain NumPy, with hand-derived gradients and a dense Fisher matrix.

The policy and the critic have one tanh layer. Nothing here comes from Surefoot or JAX.
"""

import numpy as np


def mlp(layers, x):
    w1, b1, w2, b2 = layers
    hidden = np.tanh(x @ w1 + b1)
    return hidden @ w2 + b2, hidden


def mlp_jacobian(layers, x):
    """[row, output, parameter], with the parameters in the order of `layers`."""
    w2 = layers[2]
    hidden = mlp(layers, x)[1]
    rows = len(x)
    outputs = w2.shape[1]
    into_hidden = np.einsum("nh,ho->noh", 1 - hidden**2, w2)
    blocks = [
        np.einsum("ni,noh->noih", x, into_hidden),
        into_hidden,
        np.einsum("nh,op->nohp", hidden, np.eye(outputs)),
        np.broadcast_to(np.eye(outputs), (rows, outputs, outputs)),
    ]
    return np.concatenate([block.reshape(rows, outputs, -1) for block in blocks], -1)


def moved(params, step):
    pieces = np.split(step, np.cumsum([p.size for p in params])[:-1])
    return [p + piece.reshape(p.shape) for p, piece in zip(params, pieces, strict=True)]


class Softmax:
    def __init__(self, params, x):
        logits = mlp(params, x)[0]
        self.p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        self.jacobian = mlp_jacobian(params, x)

    def log_prob(self, a):
        return np.log(self.p[np.arange(len(a)), a])

    def score(self, a):
        return np.eye(self.p.shape[1])[a] - self.p

    def metric(self):
        return np.array([np.diag(p) - np.outer(p, p) for p in self.p])

    def kl(self, other):
        return (self.p * np.log(self.p / other.p)).sum(1).mean()


class Normal:
    """The last parameter is log σ."""

    def __init__(self, params, x):
        self.mean = mlp(params[:4], x)[0]
        self.std = np.exp(params[4])
        of_mean = mlp_jacobian(params[:4], x)
        size = len(self.std)
        self.jacobian = np.zeros((len(x), 2 * size, of_mean.shape[2] + size))
        self.jacobian[:, :size, :-size] = of_mean
        self.jacobian[:, size:, -size:] = np.eye(size)

    def log_prob(self, a):
        return (-(((a - self.mean) / self.std) ** 2) / 2 - np.log(self.std * np.sqrt(2 * np.pi))).sum(1)

    def score(self, a):
        return np.concatenate([(a - self.mean) / self.std**2, ((a - self.mean) / self.std) ** 2 - 1], 1)

    def metric(self):
        return np.array([np.diag(np.concatenate([self.std**-2, np.full(len(self.std), 2)]))] * len(self.mean))

    def kl(self, other):
        spread = (self.std**2 + (self.mean - other.mean) ** 2) / (2 * other.std**2)
        return (np.log(other.std / self.std) + spread - 0.5).sum(1).mean()


def dense_fisher(policy):
    return np.einsum("nop,noq,nqr->pr", policy.jacobian, policy.metric(), policy.jacobian) / len(policy.jacobian)


def gae(reward, value, next_value, terminated, truncated, gamma, lam):
    """By the defining sum, not by the recurrence."""
    delta = reward + gamma * np.where(terminated, 0, next_value) - value
    advantage = np.zeros_like(delta)
    for start in np.ndindex(delta.shape):
        for t in range(start[0], len(delta)):
            here = (t, *start[1:])
            advantage[start] += (gamma * lam) ** (t - start[0]) * delta[here]
            if terminated[here] or truncated[here]:
                break
    return advantage


def krylov_solve(matrix, b, steps):
    """What conjugate gradients must give: the best solution within the Krylov space."""
    basis = (b / np.linalg.norm(b))[:, None]
    for _ in range(steps - 1):
        basis = np.linalg.qr(np.column_stack([basis, matrix @ basis[:, -1]]))[0]
    return basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ b)


def update(family, policy, critic, batch, *, gamma, lam, max_kl, damping, cg_steps, critic_rate, critic_steps):
    x = batch.obs.reshape(-1, batch.obs.shape[-1])
    next_x = batch.next_obs.reshape(-1, batch.obs.shape[-1])
    action = np.asarray(batch.action).reshape(len(x), *batch.action.shape[2:])
    value, next_value = (mlp(critic, rows)[0].reshape(batch.reward.shape) for rows in (x, next_x))
    advantage = gae(batch.reward, value, next_value, batch.terminated, batch.truncated, gamma, lam)
    target = (value + advantage).ravel()
    advantage = ((advantage - advantage.mean()) / advantage.std()).ravel()

    old = family(policy, x)
    ascent = np.einsum("n,no,nop->p", advantage, old.score(action), old.jacobian) / len(x)
    hessian = dense_fisher(old) + damping * np.eye(len(ascent))
    direction = krylov_solve(hessian, ascent, cg_steps)
    step = direction * np.sqrt(2 * max_kl / (direction @ hessian @ direction))
    for fraction in 0.8 ** np.arange(10):
        new = family(moved(policy, fraction * step), x)
        gain = (np.exp(new.log_prob(action) - old.log_prob(action)) * advantage).mean() - advantage.mean()
        if old.kl(new) <= max_kl and gain > 0:
            break
    else:
        raise AssertionError("the test's step should be accepted")

    first = second = 0
    for count in range(1, critic_steps + 1):
        gradient = 2 * (mlp(critic, x)[0][:, 0] - target) @ mlp_jacobian(critic, x)[:, 0] / len(x)
        first = 0.9 * first + 0.1 * gradient
        second = 0.999 * second + 0.001 * gradient**2
        adam = first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-8)
        critic = moved(critic, -critic_rate * adam)
    metrics = {
        "policy/kl": old.kl(new),
        "policy/step_fraction": fraction,
        "policy/loss": -gain,
        "policy/gradient_norm": np.linalg.norm(ascent),
        "policy/direction_norm": np.linalg.norm(direction),
        "policy/step_norm": np.linalg.norm(fraction * step),
        "policy/cg_residual": np.linalg.norm(ascent - hessian @ direction),
        "value/explained_variance": 1 - (target - value.ravel()).var() / target.var(),
    }
    return moved(policy, fraction * step), critic, metrics
