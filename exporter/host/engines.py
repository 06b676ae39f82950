"""Reads the facts about Docker, Podman and CRI-O."""

from exporter.host.facts import Facts
from exporter.host.facts.engines import Engines
from exporter.host.root import Root


def read(root: Root, facts: Facts, *, ask: bool) -> Engines:
    return Engines()
