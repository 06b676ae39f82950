"""The distribution as users install it: outside the checkout, and under the shipped systemd units."""

import sys
import urllib.request

import pytest

from tests.gpu import standin
from tests.lab.cache import PROJECT
from tests.lab.process import run
from tests.serving import Metrics, serve

pytestmark = pytest.mark.lab


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_serves_metrics(source, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = (sys.executable, "-m", "pip", "--quiet")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+file://{PROJECT}"
    run(*pip, "--python", python, "install", "--no-compile", "--constraint", PROJECT / "requirements.lock", requirement)

    library = standin.build(tmp_path)
    command = [python.with_name("nvidia-gpu-exporter")]
    with serve(command=command, env={"LD_LIBRARY_PATH": str(library.parent)}, cwd="/") as exporter:
        assert exporter.scrape().values("gpu_up") == [1] * 8
    assert "apply" in run(python.with_name("nvidia-gpu-remediator"), "--help").stdout


def test_the_systemd_units(booted_host):
    host = booted_host
    for unit in (PROJECT / "deploy/systemd").iterdir():
        host.write(f"/etc/systemd/system/{unit.name}", unit.read_text())
    installed = host.run("sh", "-c", "command -v nvidia-gpu-exporter").stdout.strip()
    host.run("mkdir", "-p", "/opt/nvidia-gpu-exporter/bin")
    host.run("ln", "-s", installed, "/opt/nvidia-gpu-exporter/bin/")
    host.write("/etc/default/nvidia-gpu-exporter", "ARGS=--collect.backend=demo --log.level=debug\n")
    host.run("systemctl", "enable", "--now", "nvidia-gpu-exporter.socket")

    with host.network(), urllib.request.urlopen("http://127.0.0.1:9835/metrics", timeout=60) as response:
        assert Metrics(response.read().decode()).one("last_collect_success") == 1
    host.run("systemctl", "stop", "nvidia-gpu-exporter")
    assert host.run("systemctl", "show", "--value", "--property=Result", "nvidia-gpu-exporter").stdout == "success\n"


def test_make_demo_installs_only_what_it_needs(tmp_path):
    make = ["make", "--silent", f"--directory={PROJECT}", f"VENV={tmp_path}", f"PYTHON={sys.executable}"]
    run(*make, f"{tmp_path}/.ready-demo")
    command = run(*make, "--dry-run", "demo").stdout.split()
    command.remove("--web.listen-address=127.0.0.1:9835")
    with serve("--demo-config=deploy/demo-faults.yaml", command=command, foreign=True, cwd=PROJECT) as exporter:
        assert len(exporter.scrape().values("gpu_up")) == 8
        assert "cdi_stale" in exporter.get("/")
    installed = {path.name for path in tmp_path.glob("lib/*/site-packages/*")}
    assert "aiohttp" in installed and installed.isdisjoint({"kubernetes", "grpc", "pydantic", "pytest", "nvidia"})
