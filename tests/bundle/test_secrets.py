"""No secret gets into a bundle, and --anonymize masks what names the node."""

import json
import re
import tomllib
from dataclasses import replace

import pytest

from exporter.bundle import anonymize, collect, configs, contents, credentials
from exporter.checks.report import evaluate
from exporter.host.gather import Settings
from exporter.host.root import Root
from remediator.execute import bundles
from remediator.plan import editable
from tests.bundle.conftest import answers, save, unpacked
from tests.host.node import BOOT_ID, GPUS, case
from tests.repair import faults, simulated

SECRET = "hunter2"  # short, and like a word: nothing but its place gives it away
REGISTRY = 'plugins."io.containerd.grpc.v1.cri".registry'
TOML = f"""
# The old one was {SECRET}
[{REGISTRY}.configs."registry.example".auth]
  username = "{SECRET}"  # or {SECRET}
  password = '''
{SECRET}'''
  identitytoken = "/{SECRET}"
[{REGISTRY}.mirrors."docker.io"]
  endpoint = [
    "https://me:{SECRET}@mirror.example/v2",  # {SECRET}
    "https://mirror.example/?sig={SECRET}",
  ]
  "new.setting".value = "{SECRET}"
  inline = {{ header = {{ x-name = "{SECRET}" }}, args = ["-p", "{SECRET}"] }}
"""
JSON = f"""{{
\t"proxies": {{"http-proxy": "http://me:p/{SECRET}@proxy.example:3128"}},
\t"log-opts": {{"splunk-token": "{SECRET}"}}, "labels": ["owner={SECRET}"],
\t"registry-mirrors": ["https://{SECRET}@mirror.example"],
\t"pin": "{SECRET}", "pin": ""
}}
"""
VARIABLES = (
    f"K3S_TOKEN={SECRET}\nexport X='a\n{SECRET}\n{SECRET}=='\nHTTPS_PROXY=me:{SECRET}@proxy.example\n# {SECRET}\n"
)
PLANTED = {
    "/etc/docker/daemon.json": JSON,
    "/etc/crio/crio.conf.d/10-site": f'[crio.runtime]\ndefault_env = ["DB={SECRET}"]\n',
    "/etc/default/rke2-server": VARIABLES,
    "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env": VARIABLES,
    "/etc/nvidia-container-runtime/config.toml": f'[nvidia-container-cli]\nenvironment = ["A={SECRET}"]\n',
    "/var/lib/rancher/k3s/agent/etc/containerd/config.toml.tmpl": f'{{{{ $a := "{SECRET}" }}}}\n{TOML}',
    "/etc/apt/sources.list": f"deb https://me:{SECRET}@mirror.example/debian stable main # {SECRET}\n",
    "/etc/apt/sources.list.d/a.list": f"deb https://mirror.example/Xy{SECRET}Zq81kL/debian stable main\n",
    "/etc/apt/sources.list.d/a.sources": f"URIs: https://a.example\n https://{SECRET}@b.example\nX-Pin: {SECRET}\n",
    "/etc/yum.repos.d/a.repo": f"[a]\nbaseurl=https://mirror.example/?{SECRET}\npassword={SECRET}\n  {SECRET}\n",
    "/etc/modprobe.d/a.conf": f"options cifs pin={SECRET}\ninstall a /bin/login {SECRET}\n",
    "/etc/cdi/other.yaml": case("cdi/fresh.yaml") + f"annotations:\n  a: |\n    {SECRET}\n# {SECRET}\n",
    "/proc/cmdline": f'ro iommu=pt pin={SECRET} netroot=iscsi:me:{SECRET}@a x="a {SECRET}"\n',
    "/var/log/nvidia-installer.log": f"nvidia-installer --token {SECRET}\nhttps_proxy=http://a:{SECRET}@b\n",
    "/var/log/fabricmanager.log": f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n",
    "/var/lib/dkms/nvidia/1/build/make.log": f"error: KBUILD_SIGN_PASSPHRASE={SECRET}\n",
    # The rest is not on the allow-list, though the checks read some of it.
    "/etc/rancher/k3s/config.yaml": f"token: {SECRET}\n",
    "/etc/rancher/k3s/registries.yaml": f"password: {SECRET}\n",
    "/etc/systemd/system/containerd.service": f"[Service]\nEnvironment=A={SECRET}\nExecStart=containerd -x {SECRET}\n",
    "/etc/nvidia/ClientConfigToken/a.tok": SECRET,
    "/etc/apt/auth.conf": SECRET,
    "/var/lib/dkms/mok.key": SECRET,
    "/var/lib/kubelet/kubeconfig": SECRET,
    "/proc/77/environ": f"A={SECRET}\0",
    "/proc/77/cmdline": f"python\0{SECRET}\0",
}


def leaks(path):
    return {name: re.findall(f".*{SECRET}.*", text) for name, text in unpacked(path).items() if SECRET in text + name}


def test_secrets_in_every_file_that_can_hold_one(node):
    faults.wiped_handler(node)
    node.write(faults.CONFIG, node.at(faults.CONFIG).read_text() + TOML, age=7200)
    assert simulated.repair(simulated.engine(node)).state == "succeeded"  # the journal now holds that file
    assert SECRET in node.at("/var/lib/nvidia-gpu-remediator/runs/000001.json").read_text()
    for path, text in PLANTED.items():
        node.write(path, text)
    node.write("/usr/bin/dockerd")
    node.write("/usr/bin/crio")
    node.operator(host_driver=True)
    node.pod("nvidia-container-toolkit-daemonset", "nvidia-container-toolkit-ctr", f"error: password={SECRET}")
    node.log(f"Kernel command line: ro pin={SECRET}", f"audit: type=1309 a1={SECRET}", "the end")
    node.write("/dev/kmsg", node.at("/dev/kmsg").read_text() + f"14,9,9000,-;cloud-init: {SECRET}\n")

    path = save(node)

    assert leaks(path) == {}
    files = unpacked(path)
    assert {f"files{each}" for each in list(PLANTED)[:16]} - files.keys() <= {"files/etc/crio/crio.conf.d/10-site"}
    assert "iommu=pt" in files["files/proc/cmdline"]
    assert files["kernel.log"].endswith("the end\n")
    assert json.loads(files["journal.json"])["repairs"][0]["state"] == "succeeded"
    assert answers("--bundle", path) == answers(f"--host.root={node.path}")


def test_every_file_that_a_repair_may_edit_is_stripped_whatever_it_holds(node):
    """This takes the files from the catalogue, so it covers a new kind of file too."""
    paths = {pattern.replace("*", "a") for kind in editable.ALL for pattern in kind.patterns}
    paths |= {pattern.replace("*", "a") for pattern in ("/etc/modprobe.d/*.conf", "/etc/containerd/config.toml")}
    for path in paths:
        node.write(path, f'x {SECRET} y\nsetting = "{SECRET}"\nsetting: {SECRET}\n{TOML}{JSON}{VARIABLES}')
    path = save(node)
    assert leaks(path) == {}
    assert {f"files{each}" for each in paths} <= unpacked(path).keys()


@pytest.mark.parametrize(("name", "text"), [("a.toml", TOML), ("a.json", JSON)])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_stripped_config_still_parses_and_a_broken_one_stays_broken(name, text, saved):
    def parses(text):
        try:
            (tomllib.loads if name == "a.toml" else json.loads)(text.removeprefix("\ufeff"))
        except ValueError:
            return False
        return True

    assert parses(configs.strip(name, saved(text)))
    for place in (match.start() for match in re.finditer(r"[\]\"'{=:]", text)):
        broken = saved(text[:place] + text[place + 1 :])
        if not parses(broken):
            stripped = configs.strip(name, broken)
            assert (SECRET in stripped, parses(stripped)) == (False, False), (broken, stripped)


@pytest.mark.parametrize("name", ["containerd/v2-ok.toml", "containerd/k3s-v3-ok.toml", "cdi/fresh.yaml"])
def test_an_ordinary_config_loses_only_its_comments(name):
    assert configs.strip(name, case(name)) == re.sub("#.*", "#", case(name))


@pytest.mark.parametrize(
    "line",
    [
        "Loading of module with unavailable key is rejected",
        "modprobe: ERROR: could not insert 'nvidia': Key was rejected by service",
        "deb https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64 /",
        "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=python, GPU has fallen off the bus.",
        "nvcr.io/nvidia/driver:550@sha256:0a1b",
        "gpgkey=https://mirror.example/a.pub",
        "iommu: Default domain type: Passthrough",
        "ipmitool is missing: run apt-get install -y ipmitool",
    ],
)
def test_evidence_is_not_taken_for_a_secret(line):
    assert credentials.strip(line) == line


@pytest.mark.parametrize(
    "text",
    [
        "KBUILD_SIGN_PIN={} make modules",
        "sign-file sha256 pkcs11:id=1;pin-value={}",
        "DB_PASS={}",
        "MYSQL_PWD={}",
        "WANDB_KEY={}",
        "AccountName=a;AccountKey={};",
        "mount -o username=a,pass={}",
        "https_proxy=me:{}@proxy.example:3128",
        '"auth": "{}"',
        '"password" : "{}"',
        "SNMP Community String : {}",
        "subscription-manager register --activationkey {}",
        "curl -fsS -u me:{} mirror.example",
        "docker login -u me -p {} registry.example",
        "ipmitool -I lanplus -U ADMIN -P {} sel",
        "Command line: nvidia-installer --token {}",
        "[ 1.5]   with environment:\n[ 1.5]     HOME=/\n[ 1.5]     site=a {}",
    ],
)
def test_a_secret_in_a_log(text):
    stripped = credentials.strip(text.format(SECRET) + "\nthe next line")
    assert (SECRET in stripped, stripped.endswith("\nthe next line")) == (False, True)


UUID, SERIAL, HOST = "GPU-5d1f3a20-aaaa-4bbb-8ccc-0123456789ab", "1650123456789", "Rack7-gpu03"


def test_anonymize_masks_each_name_in_one_way_everywhere(node, tmp_path):
    node.write("/etc/hostname", f"{HOST}\n")
    node.write("/etc/hosts", f"10.0.0.3 {HOST}.corp.example {HOST}\n")
    node.write("/sys/class/dmi/id/product_serial", "S4X99KQ\n")
    node.write("/etc/apt/sources.list", "deb https://apt.corp.example/debian stable main\n")
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml").replace('name: "0"', f"name: {UUID}"))
    node.log(
        f"NVRM: GPU at PCI:0000:3b:00: {UUID.upper()}",
        f"NVRM: GPU Board Serial Number: {SERIAL}",
        f"DMI: S4X99KQ on {HOST.lower()}.corp.example, eth0 is 0c:42:a1:9b:33:1e",
        "usb 1-1: SerialNumber: 9f3AB771",
    )
    machine = simulated.Simulated(node)
    facts = machine.look(Settings(node.path))
    first, second = facts.gpu_states
    states = (replace(first, uuid=UUID, serial=SERIAL, remap_failed=True), replace(second, uuid=f"GPU-{BOOT_ID}"))
    facts = replace(facts, gpu_states=states)
    machine.live = False
    path = tmp_path / "a.tar.gz"
    path.write_bytes(bundles.make(machine, Settings(node.path), facts, anonymous=True)[0])

    files = unpacked(path)
    everything = "".join([*files, *files.values()]).lower()
    for name in (UUID[4:], SERIAL, HOST, "S4X99KQ", "corp.example", BOOT_ID, "0c:42:a1", "9f3AB771"):
        assert name.lower() not in everything
    masked = contents.load(path).facts
    gpu = masked.gpu_states[0]
    assert gpu.uuid != masked.gpu_states[1].uuid
    assert f"GPU at PCI:0000:3b:00: {gpu.uuid}\n" in files["kernel.log"]
    assert f"Serial Number: {gpu.serial}\n" in files["kernel.log"]
    assert f"name: {gpu.uuid}\n" in files["files/etc/cdi/nvidia.yaml"]
    assert evaluate(masked)["gpu_needs_replacement"].evidence[0].startswith(f"{GPUS[0]} (serial {gpu.serial})")
    assert [each.status for each in evaluate(masked).verdicts] == [each.status for each in evaluate(facts).verdicts]


def test_anonymize_masks_the_sites_other_hosts_and_each_spelling_of_an_address(node):
    node.write("/etc/hostname", "gpu3.dc1.acme.example\n")
    node.write("/proc/version", "Linux version 6.8.0 (root@build7.acme.example)\n")
    node.write("/sys/class/dmi/id/product_serial", "VMware-42 1a 9c 7f 33 0b aa 11-8e 5d 61 c2 77 90 ab cd\n")
    node.write("/sys/class/infiniband/mlx5_0/node_guid", "0c42:a103:00ab:331e\n")
    node.write(faults.CONFIG, node.at(faults.CONFIG).read_text() + f'[{REGISTRY}.mirrors."harbor.acme.test:5000"]\n')
    node.log(
        "nfs: server filer.acme.test not responding",
        "CIFS: Attempting to mount //files.acme.test/share",
        "[UFW BLOCK] IN=eth0 MAC=0c:42:a1:9b:33:1e:00:1c:73:aa:bb:cc:08:00",
        "enx0c42a19b331e: renamed from eth0",
        "Port GUID : 0x0c42a10300ab331e",
    )
    files = unpacked(save(node, "--anonymize"))
    assert re.findall(r".*(?:acme|0c:?42:?a1|90 ab cd).*", "".join(files.values())) == []
    guid = files["files/sys/class/infiniband/mlx5_0/node_guid"].replace(":", "")
    assert f"Port GUID : 0x{guid}" in files["kernel.log"]


@pytest.mark.parametrize("name", ["ubuntu", "containerd", "runc", "open", "gpu", "dpkg", "550"])
def test_a_host_named_after_something_else_changes_no_status_or_repair(node, name):
    faults.wiped_handler(node)
    node.write("/etc/hostname", name)

    def outcome(*flags):
        _, diagnosis, _, plan = answers(*flags)
        return [check["status"] for check in diagnosis["checks"]], plan["repairs"], len(plan["steps"])

    assert outcome("--bundle", save(node, "--anonymize")) == outcome(f"--host.root={node.path}")


def test_placeholders_and_addresses_on_the_bus_are_not_masked(node):
    text = "Serial Number : 00000000\nSerial Number : N/A\nserial console\n00000000:3B:00.0 96.00.74.00.01"
    assert anonymize.Masks(collect.host_names(Root(node.path)), anonymize.serials_in(text))(text) == text
