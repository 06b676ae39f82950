"""The catalogue's rows for what a boot has to restore."""

from exporter.checks.verdict import Check

ROWS: tuple[Check, ...] = ()
