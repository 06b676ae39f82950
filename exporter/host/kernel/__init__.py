"""The kernel log: the one witness of a GPU fault that still speaks when the driver hangs.

sources (bytes) -> records (who wrote it, when) -> events (what happened) -> actions (what to do) -> ledger (the state).
"""

from exporter.host.kernel.actions import Policy, PolicyError, load_policy
from exporter.host.kernel.events import FAILED_ATTEMPTS, OFF_THE_BUS
from exporter.host.kernel.follower import Follower, read_once, replay
from exporter.host.kernel.ledger import LogState, Tally
from exporter.host.kernel.marks import MARKS_PATH, POD_MARKS_PATH, Mark, parse_marks, serialise_marks
from exporter.host.kernel.sources import Source, is_this_boot

__all__ = [
    "FAILED_ATTEMPTS",
    "MARKS_PATH",
    "OFF_THE_BUS",
    "POD_MARKS_PATH",
    "Follower",
    "LogState",
    "Mark",
    "Policy",
    "PolicyError",
    "Source",
    "Tally",
    "is_this_boot",
    "load_policy",
    "parse_marks",
    "read_once",
    "replay",
    "serialise_marks",
]
