"""What the guard's lab tests share."""

import json
import urllib.request

from tests.lab.process import wait_for

POLICY = "/etc/nvidia-gpu-remediator/policy.yaml"
_EVERY_SECOND = "[Timer]\nOnActiveSec=1s\nOnUnitInactiveSec=1s\nRandomizedDelaySec=0\nAccuracySec=100ms\n"


def hurry(host):
    """Shorten the guard's minute to a second, and let a fault count once a second round has seen it."""
    host.write("/etc/systemd/system/nvidia-gpu-guard.timer.d/lab.conf", _EVERY_SECOND)
    host.write("/etc/systemd/system/nvidia-gpu-guard.service.d/lab.conf", "[Unit]\nStartLimitIntervalSec=0\n")
    host.write("/etc/default/nvidia-gpu-guard", "ARGS=--fault-duration=500ms\n")


def one_round(host, *words):
    done = host.run("nvidia-gpu-remediator", "guard", "--json", "--fault-duration=0", *words, check=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def journal(host):
    return host.run("journalctl", "--unit=nvidia-gpu-guard", "--output=cat").stdout


def says(host, text):
    def probe():
        said = journal(host)
        assert text in said, said[-1000:]
        return said

    return wait_for(f"the guard to say {text!r}", probe, timeout=90)


def scrape(host):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with host.network(), direct.open("http://127.0.0.1:9835/metrics", timeout=30) as response:
        return response.read().decode()
