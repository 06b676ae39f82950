"""The lines under doctor's "Or by hand" do no harm when a person pastes them all at once."""

import subprocess

import pytest

from exporter.host import paths
from tests.host.node import GPUS, KERNEL
from tests.repair import faults, simulated_mig, terminal
from tests.repair.simulated import Simulated
from tests.repair.test_catalogue import diagnosis


def commands(check):
    return [line for line in check["by_hand"] if not line.startswith("#")]


def test_a_reset_that_fails_is_not_acknowledged(node, capsys):
    faults.gsp_timeout(node)
    check = diagnosis(node, capsys)["gpu_needs_reset"]
    assert commands(check) == [f"nvidia-smi --gpu-reset -i {GPUS[0]}"]
    assert check["by_hand"][-1] == "# If the reset has worked, run `nvidia-gpu-remediator ack`."


def test_nouveau_is_blacklisted_before_the_reboot(node, capsys, tmp_path):
    faults.nouveau(node)
    write, *rest = diagnosis(node, capsys)["nouveau_bound"]["by_hand"]
    subprocess.run(["sh", "-c", write.replace(paths.NOUVEAU_BLACKLIST, "written")], cwd=tmp_path, check=True)
    assert (tmp_path / "written").read_text() == "blacklist nouveau\noptions nouveau modeset=0\n"
    assert rest == ["update-initramfs -u -k all", "# If that has worked, run `systemctl reboot`."]


def test_a_reboot_waits_for_an_edit_by_hand(node, capsys):
    faults.nouveau(node)
    node.write(paths.NOUVEAU_BLACKLIST, "# mine\n")
    check = diagnosis(node, capsys)["nouveau_bound"]
    assert check["by_hand"][-1] == "# Then run `systemctl reboot`."
    assert "mine" not in check["fix"]


def test_a_restart_waits_for_an_edit_by_hand(node, capsys):
    faults.wiped_handler(node)
    check = diagnosis(node, capsys)["containerd_runtime_missing"]
    assert commands(check) == []
    assert "# Then run `systemctl restart containerd.service`." in check["by_hand"]


def test_nothing_runs_while_the_node_goes_down(node, capsys):
    faults.upgraded_driver(node)
    Simulated(node).set(fails={"rmmod": [1, "it failed"]})
    terminal.apply(node, "--yes")
    capsys.readouterr()
    check = diagnosis(node, capsys)["cdi_stale"]
    assert commands(check) == ["systemctl reboot"]
    assert check["by_hand"][-1].startswith("# After the reboot, run `nvidia-ctk cdi generate")


@pytest.mark.parametrize(
    ("fault", "name"), [(faults.gsp_timeout, "gpu_needs_reset"), (faults.off_the_bus, "gpu_missing")]
)
def test_no_command_destroys_mig_instances(node, capsys, fault, name):
    fault(node)
    simulated_mig.put(Simulated(node), {GPUS[0]: [[19, 0, [0]]]})
    check = diagnosis(node, capsys)[name]
    assert commands(check) == []
    assert "destroys the MIG instances" in check["fix"]


def test_a_job_in_the_way_of_a_reset_is_no_reason_to_advise_a_reboot(node, capsys):
    faults.xid(node, 119)
    terminal.start_job(node, "1")
    assert terminal.apply(node, "--yes") == 1
    capsys.readouterr()
    check = diagnosis(node, capsys)["gpu_needs_reset"]
    assert commands(check) == []
    assert "Wait until the GPU work has ended" in check["fix"]


def test_no_package_is_asked_of_a_repository_that_is_yet_to_be_added(node, capsys):
    faults.no_toolkit(node)
    node.remove("/etc/apt/sources.list.d")
    assert commands(diagnosis(node, capsys)["toolkit_missing"]) == []


def test_a_metapackage_that_may_add_a_kernel_is_left_out(node, capsys):
    faults.new_kernel(node)
    node.remove("/var/lib/dkms")
    node.package("nvidia-dkms-550-server", None)
    node.package(f"linux-modules-nvidia-550-server-{KERNEL}", "6.8.0-50.51")
    node.package("linux-image-generic", "6.8.0-52.53")
    _, install = commands(diagnosis(node, capsys)["next_boot_without_driver"])
    assert install.endswith(f" linux-modules-nvidia-550-server-{faults.NEXT_KERNEL}")
