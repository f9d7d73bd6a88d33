"""The networks of a policy and its critics, and how they turn observations into predictions."""

from surefoot._models.build import build_model, settled
from surefoot._models.forward import Forward, Inputs
from surefoot._models.model import NETWORKS_OF_PART, Blueprint, Model

__all__ = ["NETWORKS_OF_PART", "Blueprint", "Forward", "Inputs", "Model", "build_model", "settled"]
