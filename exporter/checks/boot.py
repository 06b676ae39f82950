"""What each boot has to restore under a loaded driver: device nodes, other modules, MIG instances and a licence."""

import shlex

from exporter.checks import causes, obstacles
from exporter.checks.obstacles import Explanation
from exporter.checks.verdict import Condition, Verdict, counted, failed, passed, skipped, warned
from exporter.host import boot_state, devices
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.boot import Autoload, Devices, LicenceDaemon
from exporter.host.facts.owners import CONTAINER_HOST

CREATE_UVM_NODES = ("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
START_LICENCE_DAEMON = ("systemctl", "enable", "--now", boot_state.LICENCE_UNIT)
_PASS_DEVICES_IN = (
    f"Have the host run `nvidia-smi -L && {shlex.join(CREATE_UVM_NODES)}` at each boot, before the container starts. "
    "Pass the devices in, and restart the container."
)


def _hosts_own_module(facts: Facts) -> str:
    """Another module can be loaded only beside the nvidia module that it was built with."""
    if owner := known(facts.owners).driver:
        return f"the driver belongs to {owner}"
    loaded, kernel = known(facts.loaded), maybe(facts.kernel)
    if loaded is None:
        return "no driver is loaded"
    if kernel and (kernel.module is None or kernel.module.version != loaded.version):
        return "the loaded module is not the one on disk"
    return ""


def _in_a_container(facts: Facts) -> bool:
    return known(facts.owners).driver == CONTAINER_HOST and known(facts.loaded) is not None


HOSTS_OWN_MODULE = Condition("the host's own driver, loaded from its disk", _hosts_own_module)
HOSTS_OWN_MODULE_OR_CONTAINER = Condition(
    f"{HOSTS_OWN_MODULE.text}, or a container", lambda facts: "" if _in_a_container(facts) else _hosts_own_module(facts)
)
VGPU = Condition("a vGPU", lambda facts: "" if known(known(facts.boot).licence_daemon) else "no GPU is a vGPU")


def device_nodes_missing(facts: Facts) -> Verdict:
    """Many healthy nodes get these at first use. So they count as missing only where that cannot work."""
    state = known(known(facts.boot).devices)
    if state is None:
        return skipped("this root does not show the host's /dev")
    if not state.missing:
        return passed("CUDA's device nodes are there")
    if known(facts.pci).bindings and not any(gpu.driver == "nvidia" for gpu in known(facts.pci).gpus):
        return skipped("the driver holds no GPU")
    lack = f"{', '.join(state.missing)} {'is' if len(state.missing) == 1 else 'are'} missing"
    if _in_a_container(facts):
        return warned(f"{lack} in this container, so CUDA cannot start", _PASS_DEVICES_IN)
    if obstacle := against_uvm(facts):
        return failed(f"{lack}, and {obstacle.reason}", obstacle.advice)
    reason = _why_first_use_fails(facts, state)
    if not reason:
        return passed("the first use of CUDA will create its device nodes")
    if not state.uvm_loaded:
        lack = f"nvidia-uvm is not loaded, {lack}"
    if not state.helper:
        return failed(f"{lack}, and {reason}", "Install nvidia-modprobe, which belongs to the driver.")
    return failed(
        f"{lack}, and {reason}", f"Run `nvidia-smi -L && {shlex.join(CREATE_UVM_NODES)}` now and at each boot."
    )


def against_uvm(facts: Facts) -> Explanation | None:
    """Return why nvidia-uvm cannot be loaded."""
    state = known(known(facts.boot).devices)
    if state is None or state.uvm_loaded or devices.UVM not in state.missing:
        return None
    return _against_module(facts, "nvidia_uvm", installed=state.uvm_installed)


def module_not_loaded(facts: Facts) -> Verdict:
    absent = configured_but_absent(facts)
    if not absent:
        return passed("NVIDIA's modules that are configured to load are loaded")
    first = absent[0]
    summary = f"{first.module} is not loaded, although {first.source} asks for it at boot"
    evidence = [f"{other.module} is not loaded either" for other in absent[1:]]
    if obstacle := against_autoload(facts, first):
        return failed(f"{summary}: {obstacle.reason}", obstacle.advice, evidence)
    return failed(summary, shlex.join(["modprobe", "--all", *(each.module for each in absent)]), evidence)


def configured_but_absent(facts: Facts) -> list[Autoload]:
    """Return the modules that the boot should have loaded. One that someone has also disabled is meant to be absent."""
    return [each for each in known(known(facts.boot).autoload) if not obstacles.rules_for(facts, each.module)]


def against_autoload(facts: Facts, module: Autoload) -> Explanation | None:
    return _against_module(facts, module.module, installed=module.installed)


def mig_without_instances(facts: Facts) -> Verdict:
    states = known(facts.gpu_states)
    if states is None:
        return skipped("only the driver knows whether MIG is on, and it was not asked")
    enabled = [state.address for state in states if state.mig_enabled]
    if not enabled:
        return passed("no GPU is in MIG mode")
    if known(known(facts.boot).mig_on_demand):
        return skipped("NVIDIA's DRA driver creates MIG instances on demand")
    empty = len(enabled) - known(known(facts.boot).gpus_with_mig_instances)
    if empty <= 0:
        return passed("every GPU in MIG mode has instances")
    summary = f"MIG is enabled on {counted(empty, 'GPU')} with no instances; the mode outlasts a boot, but they do not"
    fix = (
        "Create them with `nvidia-smi mig -cgi PROFILES -C`, and have nvidia-mig-manager do so at each boot. "
        "Or turn MIG off with `nvidia-smi -mig 0`."
    )
    return failed(summary, fix, gpus=enabled if empty == len(enabled) else ())


def vgpu_unlicensed(facts: Facts) -> Verdict:
    daemon = known(known(facts.boot).licence_daemon)
    assert daemon is not None
    answers = [state for state in maybe(facts.gpu_states) or () if state.licensed is not None]
    unlicensed = [state.address for state in answers if not state.licensed]
    if daemon.running is False:
        stopped = _why_no_daemon(facts, daemon)
        if answers and not unlicensed:
            return warned(f"the vGPU's licence will lapse, since {stopped.reason}", stopped.advice)
        return failed(f"the vGPU gets no licence, since {stopped.reason}", stopped.advice, gpus=unlicensed)
    if unlicensed:
        evidence = [] if daemon.has_token else ["/etc/nvidia/ClientConfigToken holds no token"]
        fix = "Read nvidia-gridd's log. Check its token, FeatureType in gridd.conf, the clock and the licence server."
        return failed("the vGPU is unlicensed, so the driver slows it down or stops CUDA", fix, evidence, unlicensed)
    if answers:
        return passed("the vGPU is licensed")
    return skipped("only the driver knows whether the vGPU is licensed, and it has not said")


def _why_first_use_fails(facts: Facts, state: Devices) -> str:
    them = "it" if len(state.missing) == 1 else "them"
    cdi = maybe(facts.cdi)
    for spec in cdi.specs if cdi else ():
        if spec.effective and set(state.missing).intersection(spec.missing_paths):
            return f"a container that uses {spec.path} cannot create {them}"
    if state.toolkit_setting:
        return f"a container cannot create {them}, since the toolkit runs with {state.toolkit_setting}"
    if state.helper_is_setuid:
        return ""
    if state.slurm:
        return f"a Slurm job cannot create {them} without a setuid nvidia-modprobe"
    if not state.helper and not known(facts.runtimes):
        return f"only root can create {them}, since nvidia-modprobe is not installed"
    return ""


def _against_module(facts: Facts, module: str, *, installed: bool) -> Explanation | None:
    for explanation in map(obstacles.disabled, obstacles.rules_for(facts, module)):
        if explanation.lasting:
            return explanation
    if not installed:
        reason = f"kernel {known(facts.kernel).release} has no {module.replace('_', '-')} module"
        return Explanation(reason, "Install or build that module for this kernel.", lasting=True)
    kind = {"nvidia_uvm": "uvm_refused", "nvidia_peermem": "peermem_refused"}.get(module, "")
    return causes.refusal_of(facts, kind)


def _why_no_daemon(facts: Facts, daemon: LicenceDaemon) -> Explanation:
    owners = maybe(facts.owners)
    if owners and owners.driver:
        return Explanation("nvidia-gridd does not run", f"Check the licence settings of {owners.driver}, and its log.")
    if not daemon.installed:
        return Explanation("nvidia-gridd is not installed", "Install NVIDIA's vGPU guest driver, which includes it.")
    if not daemon.has_unit:
        advice = "Unmask or install its unit, which comes with the vGPU guest driver, and enable it."
        return Explanation("nvidia-gridd does not run and has no usable systemd unit", advice)
    return Explanation("nvidia-gridd does not run", shlex.join(START_LICENCE_DAEMON))
