"""The cache builds once, and the one tool that the lab wraps still works."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab import cache
from tests.lab.process import free_port, serving, wait_for
from tests.lab.tools import tool


def test_the_cache_builds_once_and_never_keeps_half_a_build(tmp_path, monkeypatch):
    monkeypatch.setattr("tools.cache.LAB_DIR", tmp_path)

    def interrupted(directory):
        (directory / "half").touch()
        raise OSError("no space left")

    with pytest.raises(OSError, match="no space"):
        cache.cached("thing", 1, interrupted)
    builds = []
    with ThreadPoolExecutor(4) as pool:
        (directory,) = set(pool.map(lambda _: cache.cached("thing", 1, builds.append), range(4)))
    assert builds == [directory]
    assert list(directory.iterdir()) == []
    assert cache.cached("thing", 2, builds.append) != directory


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_what_is_missing_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        cache.unavailable("no such tool")
    assert raised.type is outcome


@pytest.mark.lab
def test_alertmanager_starts_without_gossip(tmp_path):
    (tmp_path / "alertmanager.yml").write_text("{route: {receiver: none}, receivers: [{name: none}]}")
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=alertmanager.yml", "--storage.path=.", f"--web.listen-address={address}")
    with serving(tool("alertmanager"), *flags, log=tmp_path / "log", cwd=tmp_path):
        status = wait_for("it", lambda: json.load(urllib.request.urlopen(f"http://{address}/api/v2/status")))
    assert status["cluster"]["status"] == "disabled"
