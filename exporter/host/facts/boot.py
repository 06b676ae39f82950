"""Facts about what a boot has to restore, and why the driver did not load."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Boot:
    pass
