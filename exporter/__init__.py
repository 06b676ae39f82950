"""The exporter: it sees a GPU node, and never changes it."""

from exporter import aliases

__version__ = "0.2.0"

aliases.install()
