"""Steps that add a package repository. One that the host already has is left as it is, but for its key."""

import re
from collections.abc import Iterator
from dataclasses import replace

from exporter.host import paths
from exporter.host.facts import known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import ANY_CONTENT, STATE, Download, Install, Manage, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages import apt_sources, managers

FILES = {"apt": paths.APT_SOURCES, "dnf": paths.DNF_SOURCES, "zypper": paths.ZYPPER_SOURCES}
_CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
_TOOLKIT = "https://nvidia.github.io/libnvidia-container"
_LEAP = "https://download.nvidia.com/opensuse/leap"
_EPEL = "https://dl.fedoraproject.org/pub/epel"
_DIRECTORIES = {"apt": "/etc/apt/sources.list.d/", "dnf": "/etc/yum.repos.d/", "zypper": "/etc/zypp/repos.d/"}
_NVLSM_ONLY = """\
# The driver comes from Ubuntu's archive. Only nvlsm may come from NVIDIA's CUDA repository.
Package: nvlsm
Pin: release l=NVIDIA CUDA
Pin-Priority: 500

Package: *
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""


def add(case: Case, repository: Repository | str) -> list[Step]:
    if isinstance(repository, Repository):
        return list(signed(case, repository))
    return list({"non-free": _non_free, "cuda": _cuda, "leap": _leap}[repository](case)) if repository else []


def toolkit(case: Case) -> Iterator[Step]:
    name, tool = "nvidia-container-toolkit", packages.manager(case)
    if tool is not managers.DNF:
        tree = "deb/$(ARCH)" if tool is managers.APT else "rpm/$basearch"
        yield from signed(case, Repository(name, f"{_TOOLKIT}/stable/{tree}", f"{_TOOLKIT}/gpgkey"), _TOOLKIT)
    elif not _has(case, _TOOLKIT):
        yield from _repo_file(case, name, f"{_TOOLKIT}/stable/rpm/{name}.repo", name)


def has_cuda(case: Case) -> bool:
    return bool(known(case.facts.system).family) and _has(case, _CUDA)


def cuda_for_nvlsm(case: Case) -> list[Step]:
    steps = list(_cuda(case))
    pin = Step("Let nothing but nvlsm come from NVIDIA's CUDA repository", Write(paths.NVLSM_PIN, _NVLSM_ONLY))
    return [pin, *steps] if steps else []


def epel(case: Case) -> Iterator[Step]:
    """Enterprise Linux has DKMS only there."""
    system, tool = known(case.facts.system), packages.manager(case)
    if "dkms" in packages.installed(case) or re.search(r"^\[epel\]", _configured(case), re.M):
        return
    package = "epel-release"
    if system.id == "rhel":
        package = _mirrored(case, f"{_EPEL}/epel-release-latest-{system.version.partition('.')[0]}.noarch.rpm")
    yield Step("Add EPEL, which has DKMS", Install((*tool.install, package), tool.name, (("epel-release", ""),)))


def _non_free(case: Case) -> Iterator[Step]:
    components = ["contrib", "non-free"] + ["non-free-firmware"] * (known(case.facts.system).version != "11")
    recognised = False
    for path, text in _files(case).items():
        edited = apt_sources.with_components(path, text, components, case.options.debian_mirrors)
        recognised = recognised or edited is not None
        if edited is not None and edited != text:
            yield Step(f"Enable {', '.join(components)} for Debian's own entries", Write(path, edited, digest(text)))
    if not recognised:
        case.notes.append(
            "No entry in apt's sources is recognisably Debian's, so none gets the non-free component. "
            "If the driver cannot be found, list your mirror under debian_mirrors in a --sources file."
        )


def _cuda(case: Case) -> Iterator[Step]:
    system, tool = known(case.facts.system), packages.manager(case)
    major = system.version.partition(".")[0]
    name = {"ubuntu": f"ubuntu{system.version.replace('.', '')}", "debian": f"debian{major}"}.get(system.id)
    name = name or f"rhel{major}"
    tree = "sbsa" if case.survey.architecture == "aarch64" else "x86_64"
    url = f"{_CUDA}/{name}/{tree}"
    if _has(case, f"{_CUDA}/{name}"):
        return
    if tool is managers.DNF:
        yield from _repo_file(case, f"cuda-{name}", f"{url}/cuda-{name}.repo", f"cuda-{name}-{tree}")
        return
    file, listing = "cuda-keyring_1.1-1_all.deb", f"{_DIRECTORIES['apt']}cuda-{name}-{tree}.list"
    local = f"{STATE}/{file}"
    yield Step("Download the key of NVIDIA's CUDA repository", Download(local, _mirrored(case, f"{url}/{file}"), "deb"))
    command = (*tool.reinstall, "-o", "DPkg::Options::=--force-confmiss", local)
    yield Step("Add NVIDIA's CUDA repository", Install(command, tool.name, (("cuda-keyring", ""),)))
    if (mirror := _mirrored(case, f"{url}/")) != f"{url}/":
        line = f"deb [signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg] {mirror} /\n"
        yield Step("Point it at your mirror", Write(listing, line, ANY_CONTENT))
    yield _tried(case, "cuda", listing)


def _leap(case: Case) -> Iterator[Step]:
    url = f"{_LEAP}/{known(case.facts.system).version}"
    return signed(case, Repository("nvidia-gfx", url, f"{url}/repodata/repomd.xml.key"))


def signed(case: Case, repository: Repository, site: str = "") -> Iterator[Step]:
    """Any entry under `site` counts as this repository."""
    tool, name = packages.manager(case), repository.name
    url = _mirrored(case, repository.url)
    if tool is managers.APT:
        key, path = f"/usr/share/keyrings/{name}-keyring.gpg", f"{_DIRECTORIES['apt']}{name}.list"
        text = f"deb [signed-by={key}] {url} {repository.suite}\n"
    else:
        key, path = f"/etc/pki/rpm-gpg/RPM-GPG-KEY-{name}.asc", f"{_DIRECTORIES[tool.name]}{name}.repo"
        text = f"[{name}]\nname={name}\nbaseurl={url}\nenabled=1\ngpgcheck=1\ngpgkey=file://{key}\n"
    download = Download(key, _mirrored(case, repository.key), "key", sha256=repository.key_sha256)
    if _has(case, site or repository.url):
        if key in _configured(case):
            yield Step(
                f"Renew the key of the {name} repository, which may have changed", replace(download, optional=True)
            )
        return
    yield Step(f"Download the key of the {name} repository", download)
    yield Step(f"Add the {name} repository", Write(path, text))
    yield _tried(case, name, path)


def _repo_file(case: Case, name: str, url: str, section: str) -> Iterator[Step]:
    path = f"{_DIRECTORIES['dnf']}{name}.repo"
    download = Download(path, _mirrored(case, url), "repo", section, mirrors=case.options.mirrors)
    yield Step(f"Add the {name} repository", download)
    yield _tried(case, section, path)


def _tried(case: Case, name: str, path: str) -> Step:
    """A repository that does not answer would break every later run of the package manager, so it goes again."""
    tool = packages.manager(case)
    alone = (f"Dir::Etc::SourceList={path}", "Dir::Etc::SourceParts=-", "APT::Get::List-Cleanup=0")
    argv = {
        "apt": (
            *tool.refresh,
            *(word for option in (*alone, "APT::Update::Error-Mode=any") for word in ("-o", option)),
        ),
        "dnf": (*tool.refresh, f"--repo={name}", f"--setopt={name}.skip_if_unavailable=False"),
        "zypper": ("zypper", "--non-interactive", "--gpg-auto-import-keys", "refresh", name),
    }[tool.name]
    return Step(f"Check that the {name} repository answers", Manage(argv, tool.name, reverts=path))


def _mirrored(case: Case, url: str) -> str:
    for start, mirror in sorted(case.options.mirrors, key=lambda pair: -len(pair[0])):
        if url.startswith(start):
            return mirror + url.removeprefix(start)
    return url


def _has(case: Case, url: str) -> bool:
    return _mirrored(case, url).rstrip("/") in _configured(case)


def _configured(case: Case) -> str:
    """The repositories that are switched on, as text."""
    active = []
    for path, text in _files(case).items():
        text = re.sub(r"(?m)^[ \t]*#.*\n?", "", text)
        entries = re.split(r"(?m)^(?=\[)" if path.endswith(".repo") else r"\n\s*\n", text)
        active += [entry for entry in entries if not re.search(r"(?im)^enabled\s*[:=]\s*(0|no|false)\s*$", entry)]
    return "\n".join(active)


def _files(case: Case) -> dict[str, str]:
    directory = _DIRECTORIES[packages.manager(case).name].removesuffix(".d/")
    found = {path: maybe(text) for path, text in sorted(case.survey.files.items()) if path.startswith(directory)}
    if unreadable := [path for path, text in found.items() if text is None]:
        raise RefusedError(f"{unreadable[0]} cannot be read, so the host's repositories are not known.")
    return {path: text for path, text in found.items() if text is not None}
