"""Reads the facts about what a boot has to restore, and why the driver did not load."""

from exporter.host.facts import Facts
from exporter.host.facts.boot import Boot
from exporter.host.root import Root


def read(root: Root, facts: Facts, *, ask: bool) -> Boot:
    return Boot()
