"""A driver from a package file, which is how NVIDIA hands out its licensed vGPU guest driver."""

import re

from exporter.host.facts import known
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import Fetch, Install
from remediator.plan.case import Case, PackageFile
from remediator.plan.model import Step
from remediator.plan.nvidia import modules
from remediator.plan.packages import managers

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
    file = case.options.driver_package
    found = packages.installed(case).get(file.name) if file else None
    return file is not None and (found is None or found.version != file.version)


def steps(case: Case, file: PackageFile, may_remove: str) -> list[Step]:
    tool, kernels = packages.manager(case), modules.kernels(case)
    if file.path.endswith(".deb") != (tool is managers.APT):
        raise RefusedError(f"This system installs with {tool.name}, which cannot use {file.path}.")
    if known(case.facts.fabric):
        raise RefusedError(f"This board needs Fabric Manager {file.version}, which {file.path} does not bring.")
    modules.refuse_unsigned(case)
    tools, what = modules.build_tools(case, kernels), f"driver {file.version} from {file.path}"
    command = (*(tool.reinstall if tool is managers.APT else tool.install), *(tool.replacing if may_remove else ()))
    fetch = Fetch((*command, tool.download_only, file.path), tool.name, ((file.name, ""),), may_remove)
    installs = [
        *(packages.install(case, "DKMS and the kernel's headers", tools) if tools else ()),
        Step(f"Download what {file.name} depends on", fetch),
        Step(f"Install {what}", Install((*command, file.path), tool.name, ((file.name, file.version),))),
    ]
    builds = [modules.build(kernel, "nvidia", file.version) for kernel in kernels]
    return [packages.refresh(case), *packages.downloads_first(installs), *builds]
