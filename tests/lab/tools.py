"""The real programs that the lab tests against, each fetched from Debian or conda-forge when first asked for."""

import functools
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.guard import SYSTEM_PATH
from tests.lab.cache import LAB_DIR, cached, locked, require_root, unavailable
from tests.lab.process import run
from tools.programs import HELM, HELM_DOCS, Conda

DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
DEBIAN_COMPONENTS = ("main", "contrib", "non-free", "non-free-firmware")


@dataclass(frozen=True)
class _Unpacked:
    """From a Debian package that is unpacked into the cache, so that no service starts and any suite will do."""

    path: str
    suite: str
    package: str

    def fetch(self):
        return unpack(self.suite, self.package) / self.path


@dataclass(frozen=True)
class _Installed:
    """The machine's own, installed with apt if it is missing."""

    program: str
    package: str

    def fetch(self):
        search = os.pathsep.join([*SYSTEM_PATH, os.environ["PATH"]])
        with locked("apt"):
            if not shutil.which(self.program, path=search):
                require_root()
                _apt("update")
                _apt("install", "--yes", "--no-install-recommends", self.package)
        return Path(shutil.which(self.program, path=search))


class _Alertmanager:
    """Debian's build reads its templates from /usr/share, so a wrapper lends them in a private mount namespace."""

    def fetch(self):
        require_root()
        usr = unpack("trixie", "prometheus-alertmanager") / "usr"
        lend = 'mount -t overlay -o "lowerdir=$0/share:/usr/share" overlay /usr/share && exec "$@"'
        argv = ["unshare", "--mount", "sh", "-c", lend, str(usr), f"{usr}/bin/prometheus-alertmanager"]
        script = f'#!/bin/sh\nexec {shlex.join(argv)} --cluster.listen-address= "$@"\n'

        def write(directory):
            (directory / "alertmanager").write_text(script)
            (directory / "alertmanager").chmod(0o755)

        return cached("alertmanager", script, write) / "alertmanager"


_KUBERNETES = ("kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34")
_TOOLS = {
    "actionlint": Conda("actionlint", ("actionlint=1.7",)),
    "alertmanager": _Alertmanager(),
    "amtool": _Unpacked("usr/bin/amtool", "trixie", "prometheus-alertmanager"),
    "buildah": Conda("buildah", ("buildah=1.43",)),
    "busybox": _Unpacked("bin/busybox", "bookworm", "busybox-static"),
    "etcd": Conda("etcd", ("etcd=3.4",)),
    "helm-docs": HELM_DOCS,
    "helm3": Conda("helm", ("kubernetes-helm=3.19",)),
    "helm4": HELM,
    "ip": _Installed("ip", "iproute2"),
    "kube-apiserver": Conda("kube-apiserver", _KUBERNETES),
    "kube-controller-manager": Conda("kube-controller-manager", _KUBERNETES),
    "kube-scheduler": Conda("kube-scheduler", _KUBERNETES),
    "kubectl": Conda("kubectl", _KUBERNETES),
    "kubelet": Conda("kubelet", _KUBERNETES),
    "mmdebstrap": _Installed("mmdebstrap", "mmdebstrap"),
    "netavark": _Unpacked("usr/lib/podman/netavark", "bookworm", "netavark"),
    "node": _Installed("node", "nodejs"),
    "npm": _Installed("npm", "npm"),
    "nvidia-smi": _Unpacked("usr/lib/nvidia/current/nvidia-smi", "bookworm", "nvidia-smi"),
    "prometheus": _Unpacked("usr/bin/prometheus", "trixie", "prometheus"),
    "promtool": _Unpacked("usr/bin/promtool", "trixie", "promtool"),
}


@functools.cache
def tool(name):
    """The path of a program in the table above."""
    try:
        path = _TOOLS[name].fetch()
    except (AssertionError, OSError) as error:
        unavailable(f"{name} could not be installed under {LAB_DIR}: {error}")
    assert path.exists(), f"the package for {name} no longer holds {path}"
    return path


def _apt(*arguments, **options):
    quiet = {"DEBIAN_FRONTEND": "noninteractive"}
    return run("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", *arguments, env=quiet, **options).stdout


@functools.cache
def debian_mirror():
    """The mirror that this machine's apt uses."""

    def known():
        return _apt("indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()

    if not Path(DEBIAN_KEYRING).exists():
        unavailable("the lab takes its packages from this machine's Debian mirror, and this is not Debian")
    with locked("apt"):
        if not known():
            require_root()
            _apt("update")
        return known()[0]


def _private_apt(state):
    """Options that keep apt's sources, lists and caches in `state`, and off this machine's."""
    places = {
        "Dir::Etc::SourceList": "sources.list",
        "Dir::Etc::SourceParts": "parts",
        "Dir::State::Lists": "lists",
        "Dir::State::status": "status",
        "Dir::Cache": "cache",
    }
    return ["-oAPT::Sandbox::User=root", *(f"-o{option}={state / name}" for option, name in places.items())]


def unpack(suite, package):
    """A directory with the files of one Debian package, its signature checked, without its dependencies."""

    def prepare(state):
        for folder in ("lists/partial", "cache/archives/partial", "parts"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        source = f"deb [signed-by={DEBIAN_KEYRING}] {debian_mirror()} {suite} {' '.join(DEBIAN_COMPONENTS)}\n"
        (state / "sources.list").write_text(source)

    def download(directory):
        options = _private_apt(cached(f"apt-{suite}", DEBIAN_COMPONENTS, prepare))
        with locked(f"apt-{suite}"):
            _apt(*options, "update", "--error-on=any")
            _apt(*options, "download", package, cwd=directory)
        (archive,) = directory.glob("*.deb")
        run("dpkg-deb", "--extract", archive, directory)
        archive.unlink()

    return cached(f"{package}-{suite}", (), download)
