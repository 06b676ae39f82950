"""Where the lab keeps what it downloads or builds, and what becomes of a test when something is not available."""

import os

import pytest

from tools import PROJECT
from tools.cache import LAB_DIR, cached, locked

__all__ = ["LAB_DIR", "PROJECT", "cached", "locked", "require_root", "unavailable"]


def unavailable(reason):
    """Skip the test on a developer's machine; in CI, where a skip would go unnoticed, fail it."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_root():
    if os.geteuid() != 0:
        unavailable("the lab makes namespaces and installs Debian packages, so it needs root")
