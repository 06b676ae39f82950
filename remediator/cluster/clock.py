"""The controller's and the agent's time, kept in one place so that tests can run them on a virtual clock."""

import asyncio
from datetime import UTC, datetime


def now() -> datetime:
    """Return the time of day, for whatever is stored in the cluster or compared with it."""
    return datetime.now(UTC)


def monotonic() -> float:
    """Return the event loop's time in seconds, for waits that end with this process."""
    return asyncio.get_running_loop().time()
