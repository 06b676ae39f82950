"""How one stage ended on one GPU. A child sends it to its parent as a line of JSON."""

from typing import Literal, NamedTuple

Kind = Literal[
    "passed",
    "skipped",
    "hardware",  # an error that no program can cause
    "wrong",  # some of the data was wrong, and the rest was right
    "suspect",  # a hang, a crash, or data that was all wrong: the GPU's fault, or the test's
    "unknown",  # the stage could not run
]


class Outcome(NamedTuple):
    kind: Kind
    detail: str = ""
    speed: float = 0  # bytes or operations per second
    size: int = 0  # the bytes of memory that were tested, or that the GPU has

    @property
    def failed(self) -> bool:
        return self.kind not in ("passed", "skipped")
