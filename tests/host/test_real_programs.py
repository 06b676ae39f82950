"""The readers against what real programs write: Debian's NVIDIA packages, dpkg, systemd, containerd and rpm."""

import json
import shutil
import sqlite3
import struct
import tomllib
from contextlib import closing

import pytest

from exporter.host import containerd_config, packages, services, versions
from exporter.host.root import Root, UnreadableError
from tests.host.node import Node, case
from tests.lab.host import Host
from tests.lab.process import run, wait_for
from tests.lab.roots import SYSTEMD, debian_root, nvidia_root
from tests.lab.tools import unpack

CRI = "io.containerd.grpc.v1.cri"
MAIN, HANDLER = case("containerd/dropin/config.toml"), case("containerd/k3s-no-base/config.toml.tmpl")
OTHER = f'version = 2\n[plugins."{CRI}"]\nsandbox_image = "pause:1"\n'
V3_MAIN = MAIN.replace("version = 2", "version = 3").replace(CRI, "io.containerd.cri.v1.runtime")
V3_HANDLER = case("containerd/dropin/conf.d/99-nvidia.toml")
# The main file, then the drop-ins
CONFIGS = [
    *([case(f"containerd/{name}.toml")] for name in ("v2-ok", "runtime-wiped", "cgroup-driver-differs", "k3s-v3-ok")),
    [case("containerd/v3-with-v2-table.toml")],
    [MAIN, HANDLER],
    [MAIN, V3_HANDLER],
    [V3_MAIN, V3_HANDLER],
    [V3_MAIN, HANDLER],
    [V3_MAIN, V3_HANDLER.replace("version = 3", "")],
    [V3_HANDLER.replace("version = 3", "version = 2")],
    [V3_HANDLER.replace("version = 3", "version = 4")],
    [MAIN, HANDLER, OTHER],
    [MAIN, OTHER, HANDLER],
    [MAIN, HANDLER, "version = 2\n[debug]\nlevel = 'info'\n"],
    [MAIN, HANDLER.replace("version = 2", "")],
    [MAIN.replace("/etc/containerd/conf.d/*", "conf.d/*"), HANDLER],
    [MAIN.replace("/etc/containerd/conf.d/*", "conf.d/0"), HANDLER],
    [HANDLER.replace("version = 2", "")],
    [HANDLER.replace("version = 2", "").replace(f'"{CRI}"', "cri")],
    [HANDLER.replace("version = 2", 'imports = ["/etc/containerd/*.toml"]\nversion = 2')],
    [HANDLER],
    ['version = 3\nimports = ["conf.d/*.toml"]\n', HANDLER],
    ['version = 2\nimports = ["conf.d/*.toml"]\n', V3_HANDLER],
    [V3_MAIN, HANDLER.replace("version = 2", "")],
    ['disabled_plugins = ["cri"]\n' + OTHER],
]


@pytest.mark.parametrize(
    "suite",
    [
        pytest.param("bookworm", marks=pytest.mark.lab),
        pytest.param("trixie", marks=pytest.mark.lab),
        pytest.param("sid", marks=pytest.mark.slow),
    ],
)
def test_containerd_merges_as_we_do(suite):
    """1.6, 1.7 and whichever 2.x Debian's unstable suite has today."""
    with Host(debian_root(suite="trixie"), shares={"/opt/containerd": unpack(suite, "containerd")}) as host:
        containerd = "/opt/containerd/usr/bin/containerd"
        release = versions.numbers(host.run(containerd, "--version").stdout.split()[2])[:2]
        key = CRI if release < (2, 0) else "io.containerd.cri.v1.runtime"
        for main, *drop_ins in CONFIGS:
            host.run("rm", "-rf", "/etc/containerd")
            host.write("/etc/containerd/config.toml", main)
            for number, text in enumerate(drop_ins):
                host.write(f"/etc/containerd/conf.d/{number}.toml", text)
            ours = containerd_config.effective(Root(host.root), "/etc/containerd/config.toml", release)
            dump = host.run(containerd, "config", "dump", check=False)
            if ours.refused and not dump.returncode and release >= (2, 0):  # it starts, without the main file's runc
                runc = tomllib.loads(dump.stdout)["plugins"][key]["containerd"]["runtimes"]["runc"]
                assert "above the main file's" in ours.refused
                assert runc["options"]["SystemdCgroup"] is False
                continue
            assert bool(ours.refused) == bool(dump.returncode), (main, drop_ins, dump.stderr)
            if not dump.returncode:
                theirs = tomllib.loads(dump.stdout)["plugins"][key]["containerd"]
                options = theirs["runtimes"].get("nvidia", {}).get("options", {})
                assert (ours.handler and (ours.handler.binary, ours.handler.systemd_cgroup), ours.default_runtime) == (
                    (options["BinaryName"], options.get("SystemdCgroup", False)) if options else None,
                    theirs["default_runtime_name"],
                ), (main, drop_ins)


@pytest.mark.lab
def test_a_services_start_as_systemd_records_it():
    with Host(debian_root("containerd", *SYSTEMD), systemd=True) as host:

        def containerd():
            return services.read(Root(host.root), "containerd.service")

        host.run("systemctl", "start", "containerd")
        first = containerd()
        assert first.running
        assert services.command(Root(host.root), "containerd.service") == ["/usr/bin/containerd"]
        host.run("systemctl", "daemon-reload")
        host.run("systemctl", "daemon-reexec")
        assert containerd() == first
        host.run("systemctl", "restart", "containerd")
        assert containerd().started > first.started
        host.run("systemctl", "stop", "containerd")
        assert containerd().running is False
        host.write("/etc/containerd/config.toml", "[")
        host.run("systemctl", "start", "containerd", check=False)  # it dies, and waits to be restarted
        wait_for("containerd to count as down", lambda: containerd().running is False, timeout=3)


@pytest.mark.lab
def test_dpkg_at_work_and_interrupted(tmp_path):
    with Host(debian_root()) as host:
        host.write("/p/DEBIAN/control", "Package: slow\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n")
        script = "#!/bin/sh\ntouch /began\nuntil [ -e /go ]; do sleep 0.1; done\nkill -9 $PPID\n"
        host.write("/p/DEBIAN/postinst", script, mode=0o755)
        host.run("dpkg-deb", "--build", "/p", "/p.deb")
        assert not packages.is_busy(Root(host.root))
        with host.serving("dpkg", "--install", "/p.deb", log=tmp_path / "log"):
            wait_for("the script", lambda: host.exists("/began"))
            assert packages.is_busy(Root(host.root))
            host.write("/go", "")
            wait_for("dpkg to die", lambda: not packages.is_busy(Root(host.root)))
        assert packages.read(Root(host.root)).interrupted


@pytest.mark.lab
def test_rpm_databases(tmp_path):
    spec = "Name: {}\nEpoch: 3\nVersion: 550.90.07\nRelease: 1.el9\nSummary: -\nLicense: -\n%description\n{}\n%files\n"
    names = ["kmod-nvidia-open-dkms", "nvidia-fabric-manager"]
    with Host(debian_root("rpm", "db5.3-util", suite="trixie")) as host:
        for name, size in zip([*names, "unrelated"], (1, 40_000, 1), strict=True):
            host.write("/x.spec", spec.format(name, "text\n" * size))
            host.run("rpmbuild", "-bb", "--define=_rpmdir /rpms", "--define=_build_name_fmt %%{NAME}.rpm", "/x.spec")
        rpms = [f"/rpms/{name}.rpm" for name in (*names, "unrelated")]
        for backend in ("sqlite", "ndb"):
            database = (f"--dbpath=/{backend}/var/lib/rpm", f"--define=_db_backend {backend}")
            host.run("rpm", *database, "--install", "--justdb", "--nodeps", *rpms)
        # rpm can no longer write Berkeley DB, so Berkeley's own tool stores rpm's headers as rpm did.
        shutil.copy(host.root / "sqlite/var/lib/rpm/rpmdb.sqlite", tmp_path)
        with closing(sqlite3.connect(tmp_path / "rpmdb.sqlite")) as database:
            rows = [(0, bytes(4)), *database.execute("SELECT hnum, blob FROM Packages")]
        records = "".join(f" {struct.pack('<I', number).hex()}\n {blob.hex()}\n" for number, blob in rows)
        host.write("/bdb/var/lib/rpm/dump", f"VERSION=3\nformat=bytevalue\ntype=hash\nHEADER=END\n{records}DATA=END\n")
        host.run("db5.3_load", "-f", "/bdb/var/lib/rpm/dump", "/bdb/var/lib/rpm/Packages")
        assert "unrelated" in host.run("rpm", "--dbpath=/bdb/var/lib/rpm", "--define=_db_backend bdb_ro", "-qa").stdout
        with pytest.raises(UnreadableError, match="out of the root"):  # it is /proc/PID/root
            packages.read(Root(host.root / "sqlite"))
        for backend in ("sqlite", "ndb", "bdb"):
            copy = shutil.copytree(host.root / backend, tmp_path / backend)
            before = sorted(copy.rglob("*"))
            found = packages.read(Root(copy))
            assert [(package.name, package.version, package.full_version) for package in found.installed] == [
                (name, "550.90.07", "3:550.90.07-1.el9") for name in names
            ]
            assert sorted(copy.rglob("*")) == before


@pytest.mark.slow
def test_doctor_on_debians_real_driver(tmp_path):
    """The packages are real. /proc, /sys and the GPU are a fixture, laid over them."""
    with Host(nvidia_root()) as host:
        (release,) = host.run("ls", "/lib/modules").stdout.split()
        module = f"/lib/modules/{release}/updates/dkms/nvidia-current.ko"
        version = host.run("modinfo", "-F", "version", module).stdout.strip()
        library = host.run("realpath", "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1").stdout.strip()
        node = Node(tmp_path, release)
        node.gpus()
        node.load(version, "proprietary")
        run("tar", "-C", tmp_path, "-cf", tmp_path / "fixture.tar", "proc", "sys")
        host.run("mkdir", "/node")
        host.run("sh", "-c", "base64 -d | tar -C /node -x", input=run("base64", tmp_path / "fixture.tar").stdout)
        host.run("cp", "--archive", "--link", "/usr", "/etc", "/var", "/lib", "/boot", "/node")

        def doctor():
            result = host.run("nvidia-gpu-exporter", "doctor", "--host.root=/node", "--json", check=False)
            document = json.loads(result.stdout)
            noise = {check["name"]: check for check in document["checks"] if check["status"] in ("fail", "unknown")}
            return result.returncode, document["components"], noise

        code, components, noise = doctor()
        assert (code, noise) == (0, {})
        assert components["libraries"] == components["module_on_disk"] == version

        host.run("mv", f"/node{library}", "/library")
        code, _, noise = doctor()
        assert (code, list(noise)) == (1, ["driver_files_missing"])
        assert noise["driver_files_missing"]["summary"] == "missing: libnvidia-ml.so.1"
        assert f"libnvidia-ml1={version}-" in noise["driver_files_missing"]["fix"]

        host.run("mv", "/library", f"/node{library}")
        host.run("rm", f"/node{module}")
        code, _, noise = doctor()
        assert (code, list(noise)) == (1, ["driver_files_missing", "next_boot_without_driver"])
        assert noise["driver_files_missing"]["summary"] == f"missing: the nvidia module of kernel {release}"
        assert noise["driver_files_missing"]["fix"] == f"dkms install --force nvidia-current/{version} -k {release}"
