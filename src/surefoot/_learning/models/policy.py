"""A user holds a trained policy in this form."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._core.arrays import is_traced, stack, take_rows
from surefoot._core.batch import Observation
from surefoot._core.compiling import bind
from surefoot._core.limits import Breach, Limit
from surefoot._core.spaces import ActionLayout, ObservationLayout, ObservationLeaf, leaves_no_choice, mask_in, read_mask
from surefoot._core.spaces.layout import fit_shape
from surefoot._core.status import Status
from surefoot._learning.models.action_distribution import ActionDistribution, as_number
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.models.model import Model
from surefoot._learning.models.slip_watch import SlipWatch, input_hint
from surefoot._learning.models.wrapper import WRAPPER, Wrapper
from surefoot._settings.run import ModelSettings, RunSettings
from surefoot.errors import IncompatibleError, LimitError, SettingError, SpaceError

# Without a V critic, the value is the mean of Q over this many sampled actions.
_VALUE_SAMPLES = 64
ANYWAY = "To take it all the same, use last_policy, load(..., last=True) or --last."


class MaskUse(NamedTuple):
    obeyed: bool
    met: bool
    """It is true if a mask ever ruled an action out in training. `act` then refuses to go without one."""


class Columns(NamedTuple):
    """These are the headings of the log that a policy was cloned from, in the order of its arrays."""

    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()


class Policy:
    """A policy is a trained controller: raw observations go in, and members of the action space come out.

    Get one from `train` or `load`. It holds its own normalisation, and never changes.
    """

    def __init__(
        self,
        model: Model,
        settings: ModelSettings,
        exploration: Exploration,
        masks: MaskUse,
        limits: Mapping[str, Limit] | None = None,
        breach: Breach | None = None,
        columns: Columns | None = None,
        base: object = None,
        calibration: Any = None,
    ) -> None:
        self._model = model
        self._settings = settings
        self._exploration = exploration
        self._masks = masks
        self._limits = dict(limits or {})
        """It was trained to keep these limits on cost."""
        self._breach = breach
        self._columns = columns or Columns()
        self._base = base
        """This is its base controller, as it was given to `train`."""
        self._calibration = calibration
        """Its wrapper is deployed with this calibration."""

    @property
    def observation_space(self) -> Space[Any]:
        """It was trained to observe this Gymnasium space."""
        return self._model.observations.space

    @property
    def action_space(self) -> Space[Any]:
        """It acts in this Gymnasium space."""
        return self._model.actions.space

    @property
    def base(self) -> Any:
        """This is the controller that it corrects, if any. It has any gains to which a rig has retuned it."""
        wrapper = self._model.wrapper
        return self._base if wrapper is None else wrapper.base_in_use(self._base)

    def act(
        self,
        obs: Any,
        memory: Any = None,
        deterministic: bool = True,
        rng: np.random.Generator | int | None = None,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        """Choose an action. A NaN or infinite reading is an error, but a guard holds its command: see `status`.

        Args:
            obs: One raw observation, as the environment gives it. A clone of a log also takes a dict by its headings.
            memory: What the last `act` returned, or `None` at the start of an episode.
            deterministic: Take the mode of the distribution. Otherwise sample from it.
            rng: A NumPy generator or a seed, for sampling.
            mask: Which actions are legal (1). By default the observation's own `action_mask`. A policy that was trained
                under masks needs one of the two.

        Returns:
            The action, and the memory for the next step. That is `None` if the policy has no memory.
        """
        self._check_play(deterministic)
        self._slips.check([obs], memory, [mask], None if deterministic else rng)
        row = self._read(obs, memory, mask, self._parts_kept([obs], [memory]))
        compiled = self._compiled["one mode" if deterministic else "one sample"]
        unit, memory = jax.tree.map(np.array, compiled(*row, _keys(1, deterministic, rng)))
        return self._model.actions.to_members(take_rows(_finite(unit), None))[0], memory or None

    def act_batch(
        self,
        observations: Any,
        memories: Sequence[Any] | None = None,
        deterministic: bool = True,
        rng: np.random.Generator | int | None = None,
        masks: Any = None,
    ) -> tuple[Any, list[Any] | None]:
        """Choose actions for many observations at once, as `act` does for one.

        Args:
            observations: A list of observations, or a batch as a vector environment gives it.
            memories: The list that the last call returned. Put `None` where an episode has ended.
            deterministic: Take the mode of the distribution. Otherwise sample from it.
            rng: A NumPy generator or a seed, for sampling.
            masks: A mask for each observation, as `act` takes it.

        Returns:
            The actions, batched as a vector environment takes them, and the list of memories. That is `None` if the
            policy has no memory.
        """
        self._check_play(deterministic)
        if not isinstance(observations, list):
            count = len(self._observed_leaves[0].pick(observations))
            observations = [_row(observations, index) for index in range(count)]
        count = len(observations)
        memories = [None] * count if memories is None else memories
        masks = [None] * count if masks is None else masks
        if isinstance(masks, Mapping):
            masks = [_row(masks, index) for index in range(count)]
        if not count or len(memories) != count or len(masks) != count:
            raise SpaceError(f"act_batch got {count} observations, {len(memories)} memories and {len(masks)} masks.")
        self._slips.check(observations, next(filter(None, memories), None), masks, None if deterministic else rng)
        parts = self._parts_kept(observations, memories)
        rows = stack([self._read(*row, parts) for row in zip(observations, memories, masks, strict=True)])
        output = self._compiled["mode" if deterministic else "sample"](*rows, _keys(count, deterministic, rng))
        unit, next_memory = jax.tree.map(np.array, (output.action, output.memory))
        actions = self._model.actions.to_env(_finite(unit))
        next_memories = [take_rows(next_memory, index) for index in range(count)] if next_memory else None
        return actions, next_memories

    def apply(self, obs: Any, memory: Any = None, key: Array | None = None, mask: Any = None) -> tuple[Any, Any]:
        """Choose an action as `act` does, by a pure function for `jax.jit`, `vmap`, `grad` and `scan`.

        A value that is being traced cannot be checked, so a NaN in it comes out as a NaN or as an arbitrary choice.

        Args:
            obs: One raw observation, as the environment gives it. For a batch, use `jax.vmap`.
            memory: What the last call returned. At the start of an episode it is `initial_memory()`, or `None`.
            key: A JAX key to sample with. Without one, the action is the mode. The sample of a Gaussian is
                reparameterised, so a gradient passes through it.
            mask: Which actions are legal (1), as `act` takes it.

        Returns:
            The action as JAX arrays, and the memory for the next step. That is `None` if the policy has no memory.

        Example:
            ```python
            import jax
            import jax.numpy as jnp
            import surefoot

            policy = surefoot.train("trpo", "Pendulum-v1", steps=2_000).policy
            actions, _ = jax.jit(jax.vmap(policy.apply))(jnp.ones((100, 3)))
            gains = jax.jacobian(lambda obs: policy.apply(obs)[0])(jnp.array([1.0, 0.0, 0.0]))
            ```
        """
        self._check_play(deterministic=key is None)
        self._slips.check_masks([obs], [mask])
        if self._model.wrapper is not None and not self._model.wrapper.is_compiled:
            raise IncompatibleError("This policy's base is plain Python, which JAX cannot transform. Use act.")
        row = self._read(obs, memory, mask, self._parts_kept([obs], [memory]))
        unit, memory = _act(self._actor(deterministic=key is None), *row, _words_of(key))
        return self._model.actions.to_env(unit, jnp), memory or None

    def initial_memory(self) -> Any:
        """Return the memory at the start of an episode, in the form that `jax.lax.scan` needs for its first carry.

        Returns:
            A pytree of arrays, or `None` if the policy has no memory.
        """
        return jax.tree.map(np.array, self._initial_memory) or None

    def status(self, memory: Any) -> Status:
        """Say what the policy's guard made of its last tick. One that was trained on a `Task` has a guard.

        Args:
            memory: What `act` returned.

        Returns:
            `Status.OK`, or why it holds its command or leaves its base to act alone.
        """
        wrapper = self._guarded_wrapper("status")
        return Status.OK if memory is None else wrapper.status(memory[WRAPPER])

    def take_over(self, command: Any) -> Any:
        """Start a guarded policy without a bump: the next `act` gives this command, and goes on from there.

        Args:
            command: What is applied now, in the order of the inputs or by their names.

        Returns:
            The memory for that `act`.
        """
        wrapper_memory = self._guarded_wrapper("take_over").take_over(command)
        return jax.tree.map(np.array, self._initial_memory | {WRAPPER: wrapper_memory})

    def value(self, obs: Any, memory: Any = None, mask: Any = None, time: int | Array = 0) -> Any:
        """Return the critic's estimate of the discounted return. JAX can transform this, as it can `apply`.

        Args:
            obs: One raw observation, as the environment gives it.
            memory: What the last `act` returned, or `None` at the start of an episode.
            mask: Which actions are legal (1). By default the observation's own `action_mask`, and without one, all of
                them.
            time: The steps since the episode began. Only a critic trained with `critic_time` reads it.

        Returns:
            The value, in the environment's own reward units: a float, or a JAX scalar under a transformation.
        """
        model = self._model
        if not (model.has("critic") or model.has("q")):
            raise IncompatibleError("This policy was trained without a critic, so it has no value.")
        row = self._read(obs, memory, mask, list(self._leaves_by_part))
        return as_number(_value(self._acting_model, *row, jnp.asarray(time, np.int32)))

    def distribution(self, obs: Any, memory: Any = None, mask: Any = None) -> ActionDistribution:
        """Return the distribution that `act` samples from. JAX can transform this, as it can `apply`.

        Args:
            obs: One raw observation, as the environment gives it.
            memory: What the last `act` returned, or `None` at the start of an episode.
            mask: Which actions are legal (1). By default the observation's own `action_mask`, and without one, all of
                them.

        Returns:
            The distribution, over the environment's own actions. Behind a guard or on top of a base, it is over the
            network's part of them, from −1 to 1.
        """
        row = self._read(obs, memory, mask, self._parts_kept([obs], [memory]))
        return ActionDistribution(_distribution(self._sampler, *row), self._model.spec.actions)

    def get_weights(self) -> np.ndarray:
        """Return the weights of the network that acts, as one flat vector, for a search or an analysis of your own.

        Returns:
            A copy, in an order that is the same for all policies with the same spaces and settings. It includes a
            Gaussian's log standard deviations, and leaves out the normaliser and any critic that does not act.
        """
        return np.array(ravel_pytree(self._model.parameters([self._model.acting_part]))[0])

    def with_weights(self, weights: ArrayLike) -> "Policy":
        """Make a policy like this one with other weights. This one does not change.

        Args:
            weights: A flat vector of finite numbers, in the order of `get_weights`. JAX may be tracing it, as for a
                gradient of `apply` with respect to the weights.

        Returns:
            The new policy. It has the same normaliser and critics.
        """
        current, unflatten = ravel_pytree(self._model.parameters([self._model.acting_part]))
        xp = jnp if is_traced(weights) else np
        vector = fit_shape(weights, current.shape, current.dtype, "The vector of weights", xp)
        if xp is np and not np.isfinite(vector).all():
            raise SpaceError("The vector of weights holds NaN or infinity.")
        return self._with(model=self._model.with_parameters(unflatten(vector)), breach=None)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} → {self.action_space})"

    def __reduce__(self) -> tuple[object, ...]:
        """Leave the compiled functions out of a copy that is sent to another process."""
        return Policy, tuple(self._arguments.values())

    @property
    def _authority(self) -> float:
        return RunSettings.authority if self._base is None else float(str(self._model.saved()["authority"]))

    @property
    def _arguments(self) -> dict[str, Any]:
        names = ("model", "settings", "exploration", "masks", "limits", "breach", "columns", "base", "calibration")
        return {name: getattr(self, f"_{name}") for name in names}

    def _with(self, **changes: Any) -> "Policy":
        return Policy(**self._arguments | changes)

    def _check_spaces(self, observations: ObservationLayout, actions: ActionLayout, is_whole: bool = False) -> None:
        """Check that an environment takes its actions and offers what it observes, with `is_whole` its critics too."""
        offered = {leaf.path: leaf.signature for leaf in observations.leaves}
        needed = self._model.observations.leaves if is_whole else self._observed_leaves
        if any(offered.get(leaf.path) != leaf.signature for leaf in needed):
            raise SpaceError(
                f"The policy observes {self.observation_space}, but the environment gives {observations.space}."
            )
        own_actions = [(leaf.path, leaf.signature) for leaf in self._model.actions.leaves]
        env_actions = [(leaf.path, leaf.signature) for leaf in actions.leaves]
        if own_actions != env_actions:
            raise SpaceError(f"The policy acts in {self.action_space}, but the environment takes {actions.space}.")

    def _usual_values(self, leaf: ObservationLeaf) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation that a Box of the observation had in training."""
        moments = jax.device_get(self._model.normalizers.observations)
        if not self._settings.tracking:
            return moments[leaf.name].mean, moments[leaf.name].std
        # The network then has one vector, which begins with the observation.
        [joined] = moments.values()
        leaves = self._model.observations.leaves
        start = sum(earlier.feature_shape[0] for earlier in leaves[: leaves.index(leaf)])
        own = slice(start, start + leaf.feature_shape[0])
        return joined.mean[own], joined.std[own]

    def _check_play(self, deterministic: bool) -> None:
        if self._breach is not None and (deterministic or not self._breach.may_sample):
            advice = " Play it with deterministic=False." if self._breach.may_sample else ""
            raise LimitError(f"{self._breach.reason}{advice} {ANYWAY}")

    def _actor(self, deterministic: bool) -> Actor:
        return Actor(self._acting_model, self._exploration, deterministic=deterministic, for_learning=False)

    @property
    def _sampler(self) -> Actor:
        return Actor(self._acting_model, self._exploration, keeps_distribution=True)

    @cached_property
    def _acting_model(self) -> Model:
        wrapper = self._model.wrapper
        with jax.ensure_compile_time_eval():  # what is cached must outlive a caller's trace
            return dataclasses.replace(self._model, wrapper=wrapper and wrapper.deployed(self._calibration))

    def _guarded_wrapper(self, caller: str) -> Wrapper:
        if self._model.description is None:
            raise IncompatibleError(
                f"{caller} is for a policy that was trained on a Task, since only that has a guard."
            )
        return cast(Wrapper, self._acting_model.wrapper)

    @cached_property
    def _compiled(self) -> dict[str, Callable[..., PyTree]]:
        return {
            "mode": bind(Actor.carry_on, self._actor(deterministic=True)),
            "sample": bind(Actor.carry_on, self._sampler),
            "one mode": bind(Actor.act, self._actor(deterministic=True)),
            "one sample": bind(Actor.act, self._actor(deterministic=False)),
        }

    @cached_property
    def _slips(self) -> SlipWatch:
        needs_masks = self._masks.obeyed and self._masks.met
        has_memory = self._model.acting_part in self._initial_memory or WRAPPER in self._initial_memory
        return SlipWatch(needs_masks, has_memory)

    @cached_property
    def _observed_leaves(self) -> list[ObservationLeaf]:
        return self._leaves_by_part[self._model.acting_part]

    @cached_property
    def _initial_memory(self) -> dict[str, PyTree]:
        with jax.ensure_compile_time_eval():
            memory = Actor(self._acting_model).initial_memory(1)
        return jax.tree.map(lambda x: x[0] if is_traced(x) else np.asarray(x)[0], memory)

    @cached_property
    def _leaves_by_part(self) -> dict[str, list[ObservationLeaf]]:
        if self._model.wrapper is not None:
            return dict.fromkeys((*self._model.spec.parts, WRAPPER), self._model.observations.leaves)
        return {part: self._model.observed_by(part) for part in self._model.spec.parts}

    def _parts_kept(self, observations: Sequence[object], memories: Sequence[object]) -> list[str]:
        """Name the parts whose memory moves on. A critic's does for as long as it is given what it observes."""
        parts = [self._model.acting_part]
        if WRAPPER in self._initial_memory:
            parts.append(WRAPPER)
        for part in self._initial_memory:
            is_observed = all(_has(obs, leaf) for obs in observations for leaf in self._leaves_by_part[part])
            is_remembered = all(
                memory is None or (isinstance(memory, Mapping) and part in memory) for memory in memories
            )
            if is_observed and is_remembered:
                parts.append(part)
        return parts

    def _read(
        self, obs: object, memory: PyTree, mask: object, parts: Sequence[str]
    ) -> tuple[Observation, dict[str, PyTree]]:
        seen = [leaf for part in parts for leaf in self._leaves_by_part[part]]
        xp = jnp if is_traced((obs, mask)) else np
        try:
            observation = self._observation(obs, mask, seen, xp)
        except SpaceError as error:
            raise SpaceError(f"Cannot use this input: {error}.{input_hint(obs, self._observed_leaves[0])}") from None
        initial = {part: memory for part, memory in self._initial_memory.items() if part in parts}
        return observation, initial if memory is None else _checked_memory(memory, initial)

    def _in_order(self, obs: Any) -> object:
        """Put a dict of a log's headings into the order of the policy's arrays."""
        names = self._columns.observations
        if not (names and hasattr(obs, "keys")):
            return obs
        for name in names:
            if name not in obs:
                raise SpaceError(f"it lacks {name!r}")
        return [obs[name] for name in names]

    def _observation(self, obs: object, mask: object, seen: list[ObservationLeaf], xp: ModuleType) -> Observation:
        actions = self._model.actions
        stored = self._model.observations.read(self._in_order(obs), xp=xp, only=seen)
        if xp is np and self._model.description is None:  # a guard takes bad readings
            for leaf in seen:
                if not np.isfinite(leaf.pick(stored)).all():
                    raise SpaceError(f"{leaf.label} holds NaN or infinity")
        if mask is None and not actions.mask_sizes:
            return Observation(stored, None)
        mask = read_mask(actions, mask_in(obs) if mask is None and self._masks.obeyed else mask, xp)
        if xp is np and leaves_no_choice(actions, mask):
            raise SpaceError("the action mask allows no action")
        return Observation(stored, mask)


def check_policy(policy: object, caller: str) -> None:
    if not isinstance(policy, Policy):
        raise SettingError(f"{caller} needs a Policy, such as run.policy, not {type(policy).__name__}.")


def _finite(unit: PyTree) -> PyTree:
    if any(np.isnan(part).any() for part in (unit if isinstance(unit, tuple) else [unit])):
        raise SpaceError("Cannot use this input: it is so large that the policy's arithmetic overflows.")
    return unit


def _keys(count: int, deterministic: bool, rng: np.random.Generator | int | None) -> np.ndarray:
    if deterministic:
        return np.zeros((count, 2), np.uint32)
    return np.random.default_rng(rng).integers(2**32, size=(count, 2), dtype=np.uint32)


def _words_of(key: Array | None) -> Any:
    """Turn a key of any kind into the one row of two words that an actor draws its noise from."""
    if key is None:
        return _keys(1, deterministic=True, rng=None)
    try:
        return jax.random.bits(key, (1, 2), np.uint32)
    except (TypeError, ValueError):
        raise SettingError(f"key must be one JAX key, such as jax.random.key(0), not {key!r:.60}.") from None


_act = eqx.filter_jit(Actor.act)


@eqx.filter_jit
def _distribution(sampler: Actor, observation: Observation, memory: dict[str, PyTree]) -> PyTree:
    output = sampler.carry_on(*take_rows((observation, memory), None), _words_of(None))
    return take_rows(output.distribution, 0)


@eqx.filter_jit
def _value(model: Model, observation: Observation, memory: dict[str, PyTree], time: Array) -> Array:
    observation, memory, time = take_rows((observation, memory, time), None)
    if model.wrapper is not None:
        wrapper_memory = memory.get(WRAPPER, model.wrapper.initial_memory())
        memory = {part: value for part, value in memory.items() if part != WRAPPER}
        observation = observation._replace(obs=jax.vmap(model.wrapper.features)(wrapper_memory, observation.obs))
    forward = Forward(model, Inputs.of_one_step(*observation, time, memory)._replace(may_reset=False))
    key = jax.random.key(0)
    value = forward.value() if model.has("critic") else forward.expected_q(forward.distribution, key, _VALUE_SAMPLES)
    return value[0, 0] * model.normalizers.scale()


def _checked_memory(memory: PyTree, initial: dict[str, PyTree]) -> dict[str, PyTree]:
    given = memory
    if isinstance(memory, Mapping) and memory:
        lost = initial.keys() - memory.keys()
        if lost:
            raise SpaceError(f"The memory of {lost.pop()!r} is lost: act was called without the keys in critic_only.")
        given = {part: memory[part] for part in initial}
    if jax.tree.map(np.shape, given) != jax.tree.map(np.shape, initial):
        raise SpaceError("memory must be None, or what this policy's act returned. It is the second argument.")
    if not is_traced(given) and not all(np.isfinite(part).all() for part in jax.tree.leaves(given)):
        raise SpaceError("memory holds NaN or infinity. Start again from None.")
    return given


def _has(obs: object, leaf: ObservationLeaf) -> bool:
    try:
        return leaf.pick(obs) is not None
    except SpaceError:
        return False


def _row(batched: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda x: x[index], batched, is_leaf=lambda x: isinstance(x, list))
