"""Collectors: a policy and environments in, a `Batch` out."""

from surefoot._collect.actor import Actor
from surefoot._collect.collector import Collector, Snapshot
from surefoot._collect.compiled import CompiledCollector
from surefoot._collect.episodes import EpisodeTally, play_episodes
from surefoot._collect.opening import open_collector
from surefoot._collect.pool import WorkerPool

__all__ = [
    "Actor",
    "Collector",
    "CompiledCollector",
    "EpisodeTally",
    "Snapshot",
    "WorkerPool",
    "open_collector",
    "play_episodes",
]
