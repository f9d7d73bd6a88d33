from typing import Any

from surefoot._learning.learners.base_learner import BaseLearner
from surefoot._learning.learners.env_model_learner import EnvModelLearner
from surefoot._learning.learners.gradient_learner import GradientLearner
from surefoot._learning.learners.pathwise_learner import PathwiseLearner
from surefoot._learning.learners.population_learner import PopulationLearner
from surefoot._learning.learners.window_learner import WindowLearner
from surefoot._learning.update.algorithm import Algorithm
from surefoot._learning.update.model_based import ModelBased
from surefoot._learning.update.pathwise import Pathwise, Windowed


def learner_of(algorithm: Algorithm) -> type[BaseLearner[Any]]:
    """Give the kind of learner that runs an algorithm on any environment."""
    if isinstance(algorithm, ModelBased):
        return EnvModelLearner
    if isinstance(algorithm, Pathwise):
        return PathwiseLearner
    if isinstance(algorithm, Windowed):
        return WindowLearner
    return GradientLearner if algorithm.population is None else PopulationLearner
