"""The README's example of `doctor` is what the command prints."""

import re

from exporter.commands import doctor
from tests.host.node import case, healthy
from tests.lab.cache import PROJECT


def test_the_example_of_doctor(tmp_path, capsys):
    example = re.search(
        r"^\$ sudo nvidia-gpu-exporter doctor\n(.*?)^```", (PROJECT / "README.md").read_text(), re.S | re.M
    )
    node = healthy(tmp_path)
    node.write("/etc/cdi/nvidia.yaml", case("cdi/stale-driver.yaml"))
    assert doctor.main([f"--host.root={node.path}"]) == 1
    printed = capsys.readouterr().out
    assert [part for part in example[1].split("...\n") if part not in printed] == []
