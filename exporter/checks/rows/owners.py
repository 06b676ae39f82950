"""The catalogue's rows for the GPU Operator and the device plugin."""

from exporter.checks.verdict import Check

ROWS: tuple[Check, ...] = ()
