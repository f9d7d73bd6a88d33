"""Gymnasium spaces, and the arrays that stand for their members."""

from surefoot._core.spaces.actions import ActionLayout, ActionPart, Bits, Choices, Continuous
from surefoot._core.spaces.description import describe, rebuild
from surefoot._core.spaces.masks import MASK_KEY, leaves_no_choice, mask_in, read_mask
from surefoot._core.spaces.observations import Image, Measured, ObservationLayout, ObservationPart

__all__ = [
    "MASK_KEY",
    "ActionLayout",
    "ActionPart",
    "Bits",
    "Choices",
    "Continuous",
    "Image",
    "Measured",
    "ObservationLayout",
    "ObservationPart",
    "describe",
    "leaves_no_choice",
    "mask_in",
    "read_mask",
    "rebuild",
]
