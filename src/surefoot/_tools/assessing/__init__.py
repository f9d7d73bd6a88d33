"""Several controllers, over a grid of environments."""

from surefoot._tools.assessing.assess import assess
from surefoot._tools.assessing.results import Assessment, Cell

__all__ = ["Assessment", "Cell", "assess"]
