"""Xids that a module logs reach the exporter from a real kernel, by either of the two ways to read its log."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.process import wait_for
from tests.vm import node
from tests.vm.guest import GPU

pytestmark = pytest.mark.vm

# As in the chart's host pod, the user is root and has no other capability.
ONLY_CAP_SYSLOG = ("setpriv", "--bounding-set=-all,+syslog")
NO_CAPABILITY = ("setpriv", "--bounding-set=-all")
CAP_SYSLOG = 34

CONNECT = "exec 3<>/dev/tcp/127.0.0.1/9835"
SCRAPE = rf"{CONNECT} && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && grep ^nvidia_host_ <&3"


def start_exporter(guest, *wrapper):
    """Return the exporter's process id, once it listens."""
    flags = ("--collect.backend=none", "--collect.host", "--web.listen-address=127.0.0.1:9835")
    pid = guest.start(*wrapper, "nvidia-gpu-exporter", *flags)
    listening = f"until {CONNECT}; do kill -0 {pid} || exit; sleep 1; done 2>/dev/null"
    if guest.run("bash", "-c", listening, check=False).returncode:
        pytest.fail(f"The exporter has stopped: {guest.wait(pid, 'nvidia-gpu-exporter').stderr}")
    return pid


def scrape(guest, name):
    families = text_string_to_metric_families(guest.run("bash", "-c", SCRAPE).stdout)
    return [sample for family in families for sample in family.samples if sample.name == name]


def wait_for_xids(guest, expected):
    """Wait until the exporter serves exactly these counts for the GPU, by Xid code."""

    def counted():
        samples = [sample for sample in scrape(guest, "nvidia_host_xid_errors_total") if sample.value]
        assert {int(sample.labels["xid"]): sample.value for sample in samples} == expected
        assert all(GPU in sample.labels["pci_bus_id"] for sample in samples)
        return True

    wait_for(f"the exporter to count {expected}", counted, timeout=120)


def open_files(guest, pid):
    return guest.run("find", f"/proc/{pid}/fd", "-type", "l", "-printf", r"%l\n", check=False).stdout.split()


def test_xids_are_read_from_dev_kmsg(guest):
    node.log_xid(guest, 13)
    pid = start_exporter(guest)
    wait_for_xids(guest, {13: 1})
    assert "/dev/kmsg" in open_files(guest, pid)

    node.log_xid(guest, 13)
    node.log_xid(guest, 79)
    guest.write("/dev/kmsg", f"<4>NVRM: Xid (PCI:{GPU}): 48, written from user space, so not to be believed\n")
    node.log_xid(guest, 31)
    wait_for_xids(guest, {13: 2, 79: 1, 31: 1})
    assert node.doctor(guest)["gpu_needs_reboot"]["status"] == "fail"


def test_xids_are_read_through_syslog_with_only_cap_syslog(guest):
    guest.run("chmod", "000", "/dev/kmsg")
    assert guest.run(*ONLY_CAP_SYSLOG, "head", "--lines=1", "/dev/kmsg", check=False).returncode != 0
    assert guest.run(*NO_CAPABILITY, "dmesg", "--syslog", check=False).returncode != 0

    node.log_xid(guest, 13)
    pid = start_exporter(guest, *ONLY_CAP_SYSLOG)
    wait_for_xids(guest, {13: 1})
    assert f"CapEff:\t{1 << CAP_SYSLOG:016x}" in guest.read(f"/proc/{pid}/status")
    assert "/dev/kmsg" not in open_files(guest, pid)
    assert "/proc/kmsg" in open_files(guest, pid)  # it waits for lines, and does not poll

    node.log_xid(guest, 13)
    node.log_xid(guest, 79)
    guest.write("/dev/kmsg", f"<4>NVRM: Xid (PCI:{GPU}): 48, written from user space, so not to be believed\n")
    node.log_xid(guest, 31)
    wait_for_xids(guest, {13: 2, 79: 1, 31: 1})
    assert [sample.value for sample in scrape(guest, "nvidia_host_kernel_log_records_lost_total")] == [0]
