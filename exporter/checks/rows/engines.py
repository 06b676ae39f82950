"""The catalogue's rows for Docker, Podman and CRI-O."""

from exporter.checks.verdict import Check

ROWS: tuple[Check, ...] = ()
