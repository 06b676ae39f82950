"""Facts about Docker, Podman and CRI-O."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Engines:
    pass
