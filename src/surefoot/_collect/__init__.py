"""Collectors: a policy and environments in, a `Batch` out."""

from surefoot._collect.actor import Actor
from surefoot._collect.collector import Collector
from surefoot._collect.episodes import EpisodeTally, play_episodes
from surefoot._collect.opening import open_collector

__all__ = ["Actor", "Collector", "EpisodeTally", "open_collector", "play_episodes"]
