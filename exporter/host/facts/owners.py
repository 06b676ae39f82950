"""Facts about who else manages parts of the GPU stack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Owners:
    """Who else manages a part, by name ("the GPU Operator"); "" if the host's administrator does."""

    driver: str = ""
    toolkit: str = ""
