"""What can go wrong, each with a message that is fit to show as it is."""


class RepairError(Exception):
    """This is the base of every error that a command prints without a traceback."""


class RefusedError(RepairError):
    """The repair was refused before its first change."""


class BusyError(RepairError):
    """Another repair is unfinished, and only one runs at a time."""


class StepError(RepairError):
    """A step failed. If it `escalates`, a stronger repair may succeed; `held` says that a process was in the way."""

    def __init__(self, message: str, *, escalates: bool = False, held: bool = False) -> None:
        super().__init__(message)
        self.escalates = escalates
        self.held = held


class WriteError(StepError):
    """A file could not be written or removed, for instance because the disk is full."""
