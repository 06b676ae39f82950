"""The loaded module, DKMS, the kernel that boots next, and Secure Boot."""

import re
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import pkcs7
from trustme import CA

from exporter.host.facts import LoadedModule
from tests.host.node import DRIVER, KERNEL, SIGNED, case

NEWER = "6.8.0-52-generic"
CHECK = "next_boot_without_driver"


@pytest.mark.parametrize(
    ("name", "version", "flavour"),
    [
        ("proprietary", "550.90.07", "proprietary"),
        ("open", "580.82.07", "open"),
        ("open-selfbuilt", "515.57", "open"),
        ("open-aarch64", "580.82.07", "open"),
    ],
)
def test_banners(bare, name, version, flavour):
    bare.write("/proc/driver/nvidia/version", case(f"proc/version-{name}.txt"))
    assert bare.facts().loaded == LoadedModule(version, flavour)


def test_the_driver_is_not_entered_when_sysfs_tells(node, monkeypatch):
    node.write("/proc/driver/nvidia/version")  # empty, as procfs files look
    commands = []
    monkeypatch.setattr("exporter.process.run", lambda *arguments, **_: commands.append(arguments))
    assert (node.facts().loaded, commands) == (LoadedModule(DRIVER, "open"), [])


def replay_dkms_status(node, text):
    """Lays out the tree for which `dkms status` prints this."""
    node.remove("/var/lib/dkms", f"/usr/lib/modules/{KERNEL}/updates")
    for name, version, kernel, state, note in re.findall(
        r"^(\S+?)(?:/|, )([\d.]+)(?:, (\S+), \w+)?: (\w+)(.*)", text, re.M
    ):
        node.dkms(version, kernel, state, name)
        if state == "installed" and name == "nvidia" and "Diff" not in note:  # a deleted file gives that warning
            node.module(version, kernel)
    for version in re.findall(r"nvidia/([\d.]+)/source/dkms.conf does not exist", text):
        node.link(f"/var/lib/dkms/nvidia/{version}/source", f"/usr/src/nvidia-{version}")


@pytest.mark.parametrize(
    ("name", "installed_for", "evidence"),
    [
        ("new-kernel-missing", (KERNEL,), "has not built"),
        ("old-syntax", (KERNEL,), "did not install it"),
        ("added-only", (), "has not built nvidia-srv/"),
        ("diff-warning", (NEWER,), "the file is gone"),
        ("broken-tree", (), "lost the source"),
    ],
)
def test_dkms_cases(node, name, installed_for, evidence):
    node.install_kernel(NEWER)
    replay_dkms_status(node, case(f"dkms/{name}.txt"))
    report = node.report()
    assert [module.installed_for for module in report.facts.dkms] == [installed_for]
    assert report[CHECK].status == "fail"
    assert evidence in report[CHECK].evidence[0]


def test_no_dkms_is_no_fault(node):
    replay_dkms_status(node, case("dkms/empty.txt"))
    node.module(place="kernel/nvidia-550/nvidia.ko")
    assert (node.facts().dkms, node.noise()) == ((), {})


@pytest.mark.parametrize(
    ("kernels", "newest"),
    [
        (["6.8.0-100-generic", "6.8.0-52-generic"], "6.8.0-100-generic"),
        (["6.17.0-1019-aws", "6.17.0-1019-aws-64k"], "6.17.0-1019-aws-64k"),
        (["6.9.0-rc3", "6.9.0", "0-rescue-0123abcd"], "6.9.0"),
        (["6.8.0-9-generic", f"{KERNEL}.old"], KERNEL),
    ],
)
def test_whole_kernel_versions_count(node, kernels, newest):
    for kernel in kernels:
        node.install_kernel(kernel)
    assert node.facts().next_kernel.release == newest


def test_a_module_that_modprobe_would_not_load(node):
    node.module(built_for="6.8.0-49-generic")
    assert "built for 6.8.0-49-generic" in node.report()[CHECK].summary
    node.module()
    node.write(f"/usr/lib/modules/{KERNEL}/modules.dep", "kernel/fs/xfs.ko:\n")
    assert node.report()[CHECK].fix == f"depmod {KERNEL}"


def test_debians_alternatives_choose_the_module(node):
    node.module("470.256.02", place="updates/dkms/nvidia-tesla-470.ko")
    node.module(place="updates/dkms/nvidia-current.ko")
    node.write(
        f"/usr/lib/modules/{KERNEL}/modules.dep", "updates/dkms/nvidia-tesla-470.ko:\nupdates/dkms/nvidia-current.ko:\n"
    )
    node.write("/etc/modprobe.d/nvidia.conf", "install nvidia modprobe -i nvidia-current $CMDLINE_OPTS\n")
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/sys/module/module/parameters/sig_enforce", "Y\n"),  # modprobe: Key was rejected by service
        ("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n"),  # modprobe: Operation not permitted
        ("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", b"\6\0\0\0\1"),
    ],
)
def test_an_unsigned_module_needs_a_person_not_a_reboot(node, path, content):
    node.write(path, content)
    assert node.noise() == {CHECK: "fail"}
    node.unload()
    for verdict in node.report().failures:
        assert verdict.fix.startswith("Sign the module")
        assert "is not signed" in " ".join([verdict.summary, *verdict.evidence])


@pytest.mark.parametrize("name", ["modprobe-key-rejected", "modprobe-lockdown"])
def test_the_runbook_explains_modprobes_refusal(name):
    answer = case(f"secureboot/{name}.txt").rpartition(": ")[2].strip()
    assert f"| `{answer}` |" in (Path(__file__).parents[2] / "docs/runbook.md").read_text()


def test_secure_boot_with_validation_turned_off(node):
    node.write("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", b"\6\0\0\0\1")
    node.write("/sys/kernel/security/lockdown", "[none] integrity confidentiality\n")
    assert node.noise() == {}


def signer():
    """A certificate, and a signature made with its key as the kernel's sign-file makes it."""
    authority = CA()
    certificate = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    options = [pkcs7.PKCS7Options.DetachedSignature, pkcs7.PKCS7Options.NoCerts, pkcs7.PKCS7Options.NoAttributes]
    builder = pkcs7.PKCS7SignatureBuilder().set_data(b"module").add_signer(certificate, key, hashes.SHA256())
    der = serialization.Encoding.DER
    return certificate.public_bytes(der), builder.sign(der, options) + bytes(12) + SIGNED


def test_a_dkms_key_counts_once_it_is_enrolled(node):
    (own, own_signature), (vendors, vendors_signature) = signer(), signer()
    enrolled = "/sys/firmware/efi/mok-variables/MokListRT"
    node.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality\n")
    node.write("/var/lib/dkms/mok.pub", own)
    node.write(enrolled, bytes(44) + vendors)
    node.module(signature=vendors_signature)
    assert node.noise() == {}
    node.module(signature=own_signature)
    assert "not enrolled" in node.report()[CHECK].evidence[0]
    node.write(enrolled, bytes(44) + vendors + bytes(44) + own)
    assert node.noise() == {}


def test_a_prebuilt_module_is_mended_by_its_own_package(node):
    series = "linux-modules-nvidia-550-server-open"
    node.remove("/var/lib/dkms")
    node.package("nvidia-dkms-550-server", None)
    node.package(f"{series}-generic", "6.8.0-50.51")
    node.package(f"{series}-{KERNEL}", "6.8.0-50.51")
    node.install_kernel(NEWER)
    assert node.report()[CHECK].fix == f"apt-get install {series}-{NEWER}"
    node.remove(f"/usr/lib/modules/{KERNEL}/updates")
    assert node.report()["driver_files_missing"].fix == f"apt-get install --reinstall {series}-{KERNEL}=6.8.0-50.51"


def test_suses_module_package_is_of_the_drivers_version(bare):
    bare.os("sles", "15.6")
    bare.gpus()
    bare.load()
    bare.module()
    bare.package("nvidia-compute-G06", f"{DRIVER}-1")
    bare.package("nvidia-open-driver-G06-signed-kmp-default", f"{DRIVER}_k6.4.0_150600.23.25-1")
    assert bare.report()["driver_files_missing"].fix.startswith("zypper install --force nvidia-compute-G06=")


def test_what_is_left_of_an_older_driver_in_dkms_is_a_warning(node):
    node.link("/var/lib/dkms/nvidia/535.54.03/source", "/usr/src/nvidia-535.54.03")
    assert node.noise() == {CHECK: "warn"}
    assert node.report()[CHECK].fix == "rm -r /var/lib/dkms/nvidia/535.54.03"


def test_a_new_kernel_is_seen_without_boot(node):
    node.remove("/boot")
    node.write("/usr/lib/modules/6.9.0-1-generic/build/Makefile")  # headers are no kernel
    assert node.noise() == {}
    node.install_kernel(NEWER)
    node.remove("/boot")
    assert node.noise() == {CHECK: "fail"}


def test_a_damaged_module_index_proves_nothing(node):
    node.write(f"/usr/lib/modules/{KERNEL}/modules.dep", b"\xff\0garbage")
    assert node.noise() == {"driver_files_missing": "unknown", CHECK: "unknown"}
