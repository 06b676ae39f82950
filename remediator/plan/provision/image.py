"""A baked image: what goes into it on a machine with no GPU, and what is left for its first boot."""

from collections.abc import Iterator
from dataclasses import replace

from exporter.checks import catalogue as checks
from exporter.checks import commands, podman
from exporter.checks.report import evaluate
from exporter.host import hardware, vendors
from exporter.host.fabric import PACKAGE as FABRIC_MANAGER
from exporter.host.facts import Fabric, Facts, History, Pci, PciDevice, RuntimeState, Service, known, maybe
from exporter.host.vendors import Vendor
from remediator.errors import RefusedError
from remediator.plan import actions
from remediator.plan.actions import STATE, Write
from remediator.plan.case import Case, RepairOptions, Survey
from remediator.plan.model import Step
from remediator.plan.nvidia import fabric
from remediator.plan.provision import units
from remediator.plan.runtimes import table as runtimes

# What a running system alone can show or fix.
_NOT_ON_DISK = (
    checks.CDI_STALE,
    checks.DEV_CHAR_LINKS_MISSING,
    checks.CONTAINERD_RESTART_PENDING,
    checks.DOCKER_DOWN,
    checks.DOCKER_RESTART_PENDING,
    checks.CRIO_DOWN,
    checks.CRIO_RESTART_PENDING,
    checks.PACKAGES_BROKEN,
)
_KUBELETS = ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent")
_SERVICE = """\
[Unit]
Description=Prove that the GPUs work, before the kubelet first starts
# A clone of this disk has another machine id, and is proved again.
ConditionPathExists=!{state}/proved-%m
After=containerd.service

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=30min
ExecStart={command}
ExecStartPost=/bin/mkdir -p {state}
ExecStartPost=/bin/touch {state}/proved-%m
"""
_NOT_AT_FIRST_BOOT = (actions.Download, actions.Manage, actions.Choose, actions.Fetch, actions.Install, actions.Reboot)


def case(facts: Facts, survey: Survey, wishes: RepairOptions) -> Case:
    """The image as the node that it will be: its own kernel, and the GPU that it is for. The builder's are ignored."""
    vendor = vendors.named(wishes.vendor)
    gpu = PciDevice("of the image", vendor.pci_id, device_id(vendor, wishes.gpu), vendor.classes[0])
    facts = replace(
        facts,
        pci=Pci((gpu,)) if vendor.watched else Pci(unwatched=(gpu,)),
        kernel=facts.next_kernel,
        loaded=None,
        signatures_enforced=False,
        fabric=_fabric(facts, gpu) if wishes.fabric_manager else None,
        history=History(),
        gpu_states=None,
        kernel_log=None,
        just_booted=False,
        packages_busy=False,
    )
    report = evaluate(facts)
    wanted = frozenset(verdict.name for verdict in report.failures).difference(_NOT_ON_DISK)
    return Case(facts, report, replace(survey, runtime=RuntimeState("inactive")), wishes, wanted, installing=True)


def device_id(vendor: Vendor, model: str) -> int:
    """With no model, one that asks nothing special."""
    if not model:
        return next(iter(vendor.models)) if vendor.stacks else 0xFFFF
    for device, name in vendor.models.items():
        if model.lower() in (name.lower(), f"{device:04x}"):
            return device
    names = ", ".join(dict.fromkeys(vendor.models.values()))
    raise ValueError(f"{vendor.title} has no GPU named {model!r}; expected one of {names}")


def refuse_without_kernel(case: Case) -> None:
    release = known(case.facts.kernel).release
    if release not in case.survey.modules:
        raise RefusedError(
            f"The image has no modules of kernel {release}, so the kernel that it boots is not known. "
            "Install one, or mount the image's /boot, then try again."
        )


def handler(case: Case) -> list[Step]:
    """Also where containerd reads CDI specs, since the device plugin runs in the RuntimeClass. Nothing restarts."""
    found, runtime = maybe(case.facts.containerd), case.options.runtime
    if runtime == "none":
        return []
    if runtime == "auto" and found and found.distribution == "containerd":
        runtime = found.distribution
    elif runtime == "auto" and not found and "crio" in (maybe(case.facts.runtimes) or ()):
        runtime = "crio"
    return runtimes.steps(replace(case, wishes=replace(case.options, runtime=runtime), notes=[]))


def gate(case: Case) -> Iterator[Step]:
    """Only until the first success: later, a broken node needs its kubelet, to run the pods that repair it."""
    command = units.command_line((*case.options.program, "install", "--first-boot", f"--vendor={case.options.vendor}"))
    unit = units.FIRST_BOOT
    waits = f"[Unit]\nRequires={unit}\nAfter={unit}\n"
    files = {units.drop_in(f"{name}.service"): (f"Have {name} wait for proof of the GPUs", waits) for name in _KUBELETS}
    files[units.drop_in("multi-user.target")] = ("Ask for proof without Kubernetes too", f"[Unit]\nWants={unit}\n")
    service = _SERVICE.format(state=STATE, command=command)
    files[units.FIRST_BOOT_PATH] = ("Add the unit that proves the GPUs at first boot", service)
    for path, (summary, text) in files.items():
        if case.survey.files.get(path) != text:
            yield Step(summary, Write(path, text))


def at_first_boot(steps: list[Step]) -> list[Step]:
    """The image must have brought all that it needs."""
    if wrong := [step for step in steps if isinstance(step.action, _NOT_AT_FIRST_BOOT)]:
        step = next((step for step in wrong if isinstance(step.action, actions.Install)), wrong[0])
        raise RefusedError(
            f'This image does not fit this machine, which would need "{step.summary}". Bake one that does, or run '
            "`nvidia-gpu-remediator install` here and then start the kubelet."
        )
    return [_without_refresh_unit(step) for step in steps]


def _without_refresh_unit(step: Step) -> Step:
    """In some toolkits nvidia-cdi-refresh waits for the end of the boot, which is waiting for us."""
    if not isinstance(step.action, actions.Generate):
        return step
    spec = step.action.spec
    argv = commands.generate_cdi(spec)
    if step.only_if == checks.PODMAN_CDI_UNUSABLE:
        return replace(step, action=actions.Execute((*argv, f"--feature-flag={podman.WITHOUT_GROUPS}"), 300))
    return replace(step, summary=f"Generate the CDI spec {spec}", action=actions.Execute(argv, 300))


def _fabric(facts: Facts, gpu: PciDevice) -> Fabric:
    """The builder has no such board, so the look at it left Fabric Manager out. Its packages tell."""
    packages = maybe(facts.packages)
    present = {package.name: package.version for package in (packages.installed if packages else ())}
    version = next((version for name, version in present.items() if FABRIC_MANAGER.fullmatch(name)), "")
    return Fabric(
        board="nvlink5" if gpu.device in hardware.NVLINK5_GPUS else "nvswitch",
        service=Service(fabric.UNIT, running=False),
        binary="nv-fabricmanager" if version else "",
        version=version,
        nvlsm="nvlsm" in present,
    )
