"""Says in words what stands in the driver's way on disk, and what a person does about it.

The checks put these reasons into their summaries, `safety` objects to a reboot with them, and the planner refuses with
them, so that all three name one cause.
"""

import posixpath
import shlex

from exporter.checks import commands
from exporter.frozen import frozen
from exporter.host import modprobe
from exporter.host.facts import Facts, Kernel, known, maybe
from exporter.host.facts.boot import Boot, FailedBuild, Initramfs, ModuleRule

_PRIME_FILES = ("blacklist-nvidia.conf",)  # what `prime-select intel` writes, under /lib
_FIRMWARE_PACKAGES = {
    "debian": "firmware-nvidia-gsp (on Ubuntu, nvidia-firmware-BRANCH-VERSION)",
    "rhel": "nvidia-kmod-common",
    "suse": "kernel-firmware-nvidia-gspx-G06",
}


@frozen
class Explanation:
    reason: str  # a clause, such as "kernel 6.8.0-52-generic has no nvidia module"
    advice: str = ""  # whole sentences
    lasting: bool = False  # the same step would fail again, and a reboot would change nothing

    def __str__(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}. {self.advice}".strip()


def boot(facts: Facts) -> Boot:
    """Return the facts that explain a fault. A check that cannot read them still reports the fault."""
    return maybe(facts.boot) or Boot()


def rules_for(facts: Facts, module: str) -> list[ModuleRule]:
    """Return the settings against a module, the strongest first. An owner's modprobe does not read the host's files."""
    owners = maybe(facts.owners)
    rules = [rule for rule in known(known(facts.boot).rules) if rule.module == module]
    if owners and owners.driver:
        rules = [rule for rule in rules if rule.kind == "kernel"]
    return sorted(rules, key=lambda rule: rule.kind == "blacklist")


def disabled(rule: ModuleRule) -> Explanation:
    """Explain a setting that keeps a module from loading."""
    name = rule.module.replace("_", "-")
    if rule.source == modprobe.COMMAND_LINE:
        advice = "Take that out of the boot loader's configuration. The change takes effect at the next boot."
    elif rule.kind == "kernel":
        advice = f"Have {name} loaded before that is set, through /etc/modules-load.d. It holds until the next boot."
    elif posixpath.basename(rule.source) in _PRIME_FILES and not rule.source.startswith("/etc/"):
        advice = "Run `prime-select on-demand`, which removes that file, and then `modprobe nvidia`."
    else:
        advice = f"Unless that is meant, remove the line, rebuild the initramfs and run `modprobe {name}`."
    if rule.kind == "blacklist":
        return Explanation(f'{rule.source} keeps the boot from loading {name}, with "{rule.text}"', advice)
    return Explanation(f'{rule.source} disables {name}, with "{rule.text}"', advice, lasting=True)


def firmware_for(facts: Facts, kernel: Kernel) -> Explanation | None:
    """Explain why a kernel's open module could start no GPU. The proprietary one can often do without firmware."""
    module = kernel.module
    if module is None or module.flavour != "open" or not module.uses_firmware:
        return None
    return missing_firmware(facts, maybe(module.version) or "")


def missing_firmware(facts: Facts, version: str) -> Explanation | None:
    names = [name for name in maybe(boot(facts).missing_firmware) or () if name.startswith(f"nvidia/{version}/")]
    if not names:
        return None
    system, libraries, owners = maybe(facts.system), maybe(facts.libraries), maybe(facts.owners)
    package = _FIRMWARE_PACKAGES.get(system.family if system else "", "the driver's firmware package")
    advice = f"Install {package} at version {version}."
    if owners and owners.driver:
        advice = (
            f"It has to come from {owners.driver}: see that /sys/module/firmware_class/parameters/path leads to it."
        )
    elif libraries and libraries.runfile:
        advice = "Run the driver's .run installer again."
    return Explanation(f"the GSP firmware file /lib/firmware/{names[0]} is missing", advice, lasting=True)


def stale_initramfs(facts: Facts) -> Explanation | None:
    """Explain why the next boot would load another module than the one on disk, if a rebuild corrects that."""
    image, kernel = maybe(boot(facts).initramfs), maybe(facts.next_kernel)
    if image is None or kernel is None or kernel.module is None:
        return None
    packed, on_disk = maybe(image.version), maybe(kernel.module.version)
    advice = f"Rebuild it: `{shlex.join(rebuild_command(facts, image, kernel.release))}`."
    if packed and on_disk and packed != on_disk:
        return Explanation(f"the initramfs {image.path} holds module {packed}, not the installed {on_disk}", advice)
    if packed is None and (loaded := _loaded_in_spite_of_the_disk(facts)):
        return Explanation(f"this boot loaded module {loaded}, probably from the initramfs {image.path}", advice)
    return None


def old_module_at_boot(facts: Facts) -> Explanation | None:
    """Explain why a reboot would bring the same old module back, although no initramfs is known to hold it."""
    loaded = _loaded_in_spite_of_the_disk(facts)
    if not loaded or stale_initramfs(facts):
        return None
    reason = f"this boot loaded module {loaded}, although the one on disk had already been replaced"
    return Explanation(reason, "Find the old copy, in a unified kernel image or a boot script, and replace it.")


def rebuild_command(facts: Facts, image: Initramfs, release: str, *, dracut: bool = False) -> tuple[str, ...]:
    system = maybe(facts.system)
    if system and system.family == "debian" and not dracut:
        return ("update-initramfs", "-u", "-k", release)
    return ("dracut", "--force", image.path, release)


def failed_build(facts: Facts, kernel: Kernel, version: str) -> Explanation | None:
    """Explain why the last build of this driver for this kernel failed. It is lasting while its inputs are the same."""
    for build in maybe(boot(facts).builds) or ():
        if build.kernel == kernel.release and version in ("", build.version):
            return explain_build(facts, build)
    return None


def explain_build(facts: Facts, build: FailedBuild) -> Explanation:
    cause, remedy = _build_problem(build)
    because = f", because {cause}" if cause else ""
    if build.builder == "installer":
        reason = f'the .run installer failed{because} ("{build.line}")'
        return Explanation(reason, f"{remedy} Then run it again. Its log is {build.log}.")
    again: tuple[str, ...] = ("akmods", "--force", "--kernels", build.kernel)
    builder = "akmods"
    if build.builder == "dkms":
        name = next((each.name for each in maybe(facts.dkms) or () if each.version == build.version), "nvidia")
        builder, again = "DKMS", commands.build_command(name, build.version, build.kernel)
    reason = f'the {builder} build of {build.version} for kernel {build.kernel} failed{because} ("{build.line}")'
    advice = f"{remedy} Then run `{shlex.join(again)}`. The log is {build.log}."
    return Explanation(reason, advice, lasting=not build.inputs_changed)


def _build_problem(build: FailedBuild) -> tuple[str, str]:
    """Return the cause as a clause, or "" if it is none that we know, and what a person does."""
    if build.problem == "compiler" and build.kernel_compiler not in ("", build.used_compiler):
        cause = f"the kernel was built with {build.kernel_compiler}, but the compiler was {build.used_compiler}"
        return cause, f"Install {build.kernel_compiler}, and make cc and gcc point to it."
    return {
        "disk": ("the disk was full", "Free some space under /var/lib/dkms and /tmp."),
        "memory": ("the compiler ran out of memory", "Free some memory, or build with fewer jobs."),
        "tool": (f"{build.tool} was not found", f"Install {build.tool}."),
        "compiler": ("the compiler does not suit the kernel", "Install the compiler that /proc/version names."),
        "realtime": ("the driver does not support real-time kernels", "Use a kernel without PREEMPT_RT."),
        "headers": ("the kernel's headers were missing or incomplete", "Install or reinstall the kernel's headers."),
        "signing": ("the module could not be signed", "Correct the key and certificate in /etc/dkms/framework.conf."),
        "kernel": (
            "the driver's source does not fit that kernel, which is probably too new for it",
            "Install a newer driver, or go back to a kernel that it supports.",
        ),
        "other": ("", "Remove the cause of that error."),
    }[build.problem]


def _loaded_in_spite_of_the_disk(facts: Facts) -> str:
    """Return the loaded version, if this boot got it from elsewhere than the disk and the next would do the same."""
    state, loaded, kernel = boot(facts), maybe(facts.loaded), maybe(facts.kernel)
    changed, image = maybe(state.module_changed), maybe(state.initramfs)
    if loaded is None or kernel is None or kernel.module is None or kernel != facts.next_kernel:
        return ""
    if changed is None or changed >= 0 or (image and image.since_boot):
        return ""
    return loaded.version if maybe(kernel.module.version) not in (None, loaded.version) else ""
