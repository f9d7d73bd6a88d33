"""Running functions in other processes: on this machine, or on a Ray cluster. Nothing here knows about RL."""

import contextlib

from surefoot._remote.cluster import Cluster, ThisMachine
from surefoot._remote.cores import usable_cores
from surefoot._remote.messages import MOST_REPLACEMENTS, Lost, Remote, can_send, pack, unpack
from surefoot._remote.on_ray import RayCluster

__all__ = [
    "MOST_REPLACEMENTS",
    "Cluster",
    "Lost",
    "Remote",
    "can_send",
    "open_cluster",
    "pack",
    "unpack",
    "usable_cores",
]


def open_cluster(ray_address: str | None) -> contextlib.AbstractContextManager[Cluster]:
    return contextlib.closing(ThisMachine() if ray_address is None else RayCluster(ray_address))
