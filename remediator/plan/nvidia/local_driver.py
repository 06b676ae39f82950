"""Plans the installation of a driver from a package file, which is how NVIDIA hands out its vGPU guest driver."""

import re

from exporter.host.facts import known
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Fetch, Install
from remediator.plan.case import Case, PackageFile
from remediator.plan.model import Step
from remediator.plan.nvidia import modules

_NAME = re.compile(r"(nvidia[a-z0-9-]*)[_-](\d{3,4}(?:\.\d+){1,2})(?:-[\w.]+)?[_.]\w+\.(?:deb|rpm)", re.A)


def parse(path: str) -> PackageFile:
    match = _NAME.fullmatch(path.rpartition("/")[2])
    if not match:
        raise ValueError(
            f"the name of {path} does not tell its package and version; keep NVIDIA's, such as "
            "nvidia-linux-grid-580_580.95.05_amd64.deb. A .run file cannot be used"
        )
    return PackageFile(path, match[1], match[2])


def is_missing(case: Case) -> bool:
    """Return whether a package file was given, and is not what the node has installed."""
    file = case.options.driver_package
    if file is None:
        return False
    found = packages.installed(case).get(file.name)
    return found is None or found.version != file.version


def steps(case: Case, file: PackageFile, may_remove: str) -> list[Step]:
    """Return the steps that install the file with what DKMS needs, and build its module."""
    tool, kernels = packages.manager(case), modules.kernels(case)
    if not file.path.endswith(tool.file_suffix):
        raise RefusedError(f"This system installs with {tool.name}, which cannot use {file.path}.")
    if known(case.facts.fabric):
        raise RefusedError(f"This board needs Fabric Manager {file.version}, which {file.path} does not bring.")
    modules.refuse_unsigned(case)
    build_tools = modules.build_tools(case, kernels)
    command = tool.file_command()
    if may_remove:
        command += tool.replacing
    # The download comes before DKMS is installed. Without these, it would resolve the file's need of DKMS another way.
    beside = [tool.spec(want) for want in build_tools if not want.optional]
    fetch = Fetch((*command, tool.download_only, file.path, *beside), tool.name, ((file.name, ""),), may_remove)
    install = Install((*command, file.path), tool.name, ((file.name, file.version),))
    installs = [
        *packages.install(case, "DKMS and the kernel's headers", build_tools),
        Step(f"Download what {file.name} depends on", fetch),
        Step(f"Install driver {file.version} from {file.path}", install),
    ]
    builds = [modules.build(kernel, "nvidia", file.version) for kernel in kernels]
    return [packages.refresh(case), *packages.downloads_first(installs), *builds]
