"""Gathers the part of a bundle that is for people: the files and commands that are listed here, and nothing else."""

import contextlib
import posixpath
import re
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from exporter import process
from exporter.bundle import configs, credentials
from exporter.host import gather, modules, owners, system
from exporter.host.facts import Facts, maybe
from exporter.host.health import guarded
from exporter.host.kernel.sources import open_reader
from exporter.host.root import MIB, Root, UnreadableError

COMMAND_SECONDS, BUG_REPORT_SECONDS, LOG_SECONDS = 20.0, 600.0, 10.0

_LOG_START, _LOG_END, _FILE_END, _LARGEST_BUG_REPORT = MIB, 4 * MIB, 256 * 1024, 64 * MIB
_MOST_FILES = 200  # for each pattern

# The kernel and the package managers write these, and none is a place for a secret. Of a long one, the end is kept.
_FILES = (
    "/etc/os-release",
    "/etc/hostname",
    "/proc/{cmdline,devices,meminfo,modules,uptime,version}",
    "/proc/sys/kernel/{osrelease,tainted,random/boot_id}",
    "/sys/class/dmi/id/{sys_vendor,product_name,product_serial,product_uuid,board_name,board_serial,chassis_serial}",
    "/sys/class/dmi/id/{bios_vendor,bios_version,bios_date}",
    "/sys/module/nvidia*/{version,taint,refcnt}",
    "/sys/class/nvme/*/{model,serial,firmware_rev,state}",
    "/sys/devices/system/edac/mc/*/{ce_count,ue_count}",
    "/var/lib/nvidia-gpu-remediator/gpus.json",
    "/var/log/{dpkg.log,dnf.rpm.log,nvidia-installer.log,fabricmanager.log}",
    "/var/lib/dkms/nvidia*/*/build/make.log",
)
# People write these. The files that a repair may edit come with the planner's survey.
_CONFIGS = (
    "/{etc,usr/lib}/modprobe.d/*.conf",
    "/etc/modules-load.d/*.conf",
    "/etc/nvidia-container-runtime/config.toml",
)
# A device's firmware answers these, so they can hang.
_DEVICE_FILES = {
    "/sys/class/infiniband/*": ("fw_ver", "board_id", "node_guid"),
    "/sys/class/infiniband/*/ports/*": ("state", "phys_state", "link_layer", "rate"),
}
_PCI_FILES = ("current_link_speed", "current_link_width", "max_link_speed", "max_link_width", "numa_node")
_SMI = {"nvidia-smi-q": ("-q",), "nvidia-smi-topo": ("topo", "-m"), "nvidia-smi-nvlink": ("nvlink", "-s")}
_LSPCI = {"lspci-tree": ("-tv",), "lspci-nvidia": ("-vvv", "-nn", "-d", "10de:")}
_IPMITOOL = {"ipmitool-fru": ("fru",), "ipmitool-sel": ("sel", "elist"), "ipmitool-sdr": ("sdr", "elist")}
_AUDITED_COMMAND = re.compile(r"audit: type=(1309|1327|1123) ")  # any program's arguments, often in hexadecimal


@dataclass
class Evidence:
    """These are texts by their names in the bundle. Credentials have been stripped from them."""

    texts: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # what could not be collected, and why

    def add(self, name: str, read: Callable[[], str]) -> None:
        try:
            self.texts[name] = read()
        except UnreadableError as error:
            self.missing.append(credentials.strip(f"{name}: {error}"))


def everything(settings: gather.Settings, facts: Facts, *, ask_gpus: bool = True, bug_report: bool = False) -> Evidence:
    """Return the evidence. Commands run only if `settings.enter_host` tells how to reach the host."""
    root, evidence = Root(settings.root), Evidence()
    commands = _commands(root, settings, facts, ask_gpus=ask_gpus)
    with ThreadPoolExecutor(len(commands) or 1) as pool:  # side by side, so that a hung GPU costs one deadline
        answers = {name: pool.submit(process.run, argv, COMMAND_SECONDS) for name, argv in commands.items()}
        evidence.add("kernel.log", lambda: _kernel_log(root, settings))
        for path in _matches(root, _FILES, evidence):
            evidence.add(f"files{path}", partial(_end_of_file, root, path))
        for path in _matches(root, _CONFIGS, evidence):
            evidence.add(f"files{path}", partial(_config, root, path))
        with contextlib.suppress(UnreadableError):
            _add_device_files(root, facts, evidence)
        if ask_gpus:
            _add_driver_files(root, evidence)
    for name, answer in answers.items():
        _add_outcome(f"commands/{name}.txt", answer.result(), evidence)
    if bug_report:
        evidence.add("nvidia-bug-report.log", lambda: _bug_report(root, settings, facts, evidence))
    return evidence


def host_names(root: Root) -> set[str]:
    """Return the node's names, each with and without its domain."""
    names = set()
    for path in ("/etc/hostname", "/proc/sys/kernel/hostname"):
        with contextlib.suppress(UnreadableError):
            names.update(re.findall(r"^[\w.-]+", root.text(path), re.M))
    with contextlib.suppress(UnreadableError):
        short = {name.partition(".")[0] for name in names}
        words = re.findall(r"[\w.-]+", root.text("/etc/hosts"))
        names.update(word for word in words if word.partition(".")[0] in short)
    return names | {name.partition(".")[0] for name in names}


def _matches(root: Root, patterns: Sequence[str], evidence: Evidence) -> Iterator[str]:
    for pattern in patterns:
        before, choices, after = re.split(r"[{}]", pattern) if "{" in pattern else (pattern, "", "")
        for choice in choices.split(","):
            try:
                yield from root.glob(before + choice + after)[:_MOST_FILES]
            except UnreadableError as error:
                evidence.missing.append(str(error))


def _end_of_file(root: Root, path: str) -> str:
    size = root.size(path) or 0
    with root.open(path) as file:
        if size > _FILE_END:
            file.seek(size - _FILE_END)
            file.readline(_FILE_END)  # half a line may have lost the word that marks a secret
        text = file.read(_FILE_END).decode(errors="replace")
    return credentials.strip(credentials.strip_kernel_parameters(text) if path == "/proc/cmdline" else text)


def _config(root: Root, path: str) -> str:
    return configs.strip(path, (root.read(path) or b"").decode(errors="replace"))


def _add_device_files(root: Root, facts: Facts, evidence: Evidence) -> None:
    bus = maybe(facts.pci)
    devices = (*bus.compute, *bus.switches) if bus else ()
    folders: dict[str, tuple[str, ...]] = {f"/sys/bus/pci/devices/{device.address}": _PCI_FILES for device in devices}
    for pattern, names in _DEVICE_FILES.items():
        folders |= dict.fromkeys(root.glob(pattern), names)
    requests = []
    for folder, names in folders.items():
        parent, device = posixpath.split(folder.partition("/ports/")[0])
        requests.append(guarded.Request((device, root.entries(parent).get(device, 0)), folder, names))
    for request, answer in guarded.read(root, requests).items():
        evidence.texts |= {f"files{request.folder}/{name}": f"{value}\n" for name, value in answer.values.items()}
        if answer.problem:
            evidence.missing.append(answer.problem)


def _add_driver_files(root: Root, evidence: Evidence) -> None:
    try:
        for path in (*root.glob("/proc/driver/nvidia/version"), *root.glob("/proc/driver/nvidia/gpus/*/information")):
            evidence.texts[f"files{path}"] = modules.driver_text(root, path)
    except UnreadableError as error:  # after one has hung, the next would too
        evidence.missing.append(str(error))


def _kernel_log(root: Root, settings: gather.Settings) -> str:
    """Return the log as `dmesg` prints it. Of a very long one, the start and the end are kept."""
    source = gather.log_source(root, settings)
    start: list[str] = []
    end: deque[str] = deque()
    start_size = end_size = dropped = 0
    deadline = time.monotonic() + LOG_SECONDS
    with contextlib.suppress(OSError), contextlib.closing(open_reader(source, follow=False)) as reader:
        while (batch := reader.read()) is not None and time.monotonic() < deadline:
            for record in batch:
                if (record.userspace and not source.drill) or _AUDITED_COMMAND.match(record.text):
                    continue  # any program may have written anything there
                stamp = "" if record.stamp is None else f"[{record.stamp / 1e6:12.6f}] "
                line = f"{stamp}{record.text}\n"
                if start_size < _LOG_START:
                    start.append(line)
                    start_size += len(line)
                    continue
                end.append(line)
                end_size += len(line)
                while end_size > _LOG_END:
                    end_size -= len(end.popleft())
                    dropped += 1
        if batch is not None:
            end.append("(The log went on, but there was no time to read more of it.)\n")
    gap = [f"({dropped} lines are left out here.)\n"] if dropped else []
    return credentials.strip("".join([*start, *gap, *end]))


def _commands(root: Root, settings: gather.Settings, facts: Facts, *, ask_gpus: bool) -> dict[str, list[str]]:
    commands = {name: [*settings.ipmitool, *words] for name, words in _IPMITOOL.items() if settings.ipmitool}
    if not settings.enter_host or not ask_gpus:
        return commands
    with contextlib.suppress(UnreadableError):
        if lspci := system.program(root, "lspci"):
            commands |= {name: [*settings.enter_host, lspci, *words] for name, words in _LSPCI.items()}
        # As root, nvidia-smi loads a module that is not loaded, and a bundle changes nothing.
        if maybe(facts.loaded) and (smi := _drivers_program(root, settings, facts, "nvidia-smi")):
            commands |= {name: [*smi, *words] for name, words in _SMI.items()}
    return commands


def _drivers_program(root: Root, settings: gather.Settings, facts: Facts, name: str) -> list[str]:
    """Return the words that run one of the driver's programs, in the driver's container if it has one, or nothing."""
    driver_root = _driver_root(facts)
    program = system.program(owners.inside(root, driver_root) if driver_root else root, name)
    chroot = [system.program(root, "chroot") or "chroot", driver_root] if driver_root else []
    return [*settings.enter_host, *chroot, program] if program else []


def _driver_root(facts: Facts) -> str:
    operator = maybe(facts.operator)
    return operator.driver_root if operator else ""


def _add_outcome(name: str, outcome: process.Outcome, evidence: Evidence) -> None:
    if outcome.timed_out:
        evidence.missing.append(f"{name}: the command did not answer in {COMMAND_SECONDS:g} s")
    elif outcome.error:
        evidence.missing.append(credentials.strip(f"{name}: {outcome.error}"))
    else:
        status = f"(The exit status was {outcome.code}.)\n" if outcome.code else ""
        evidence.texts[name] = credentials.strip(outcome.stdout + outcome.stderr + status)


def _bug_report(root: Root, settings: gather.Settings, facts: Facts, evidence: Evidence) -> str:
    """Run NVIDIA's script. If it hangs, what it has written by then is kept, as NVIDIA asks."""
    if not settings.enter_host:
        raise UnreadableError("the script runs only on the node itself, and not on a copy of its files")
    script = _drivers_program(root, settings, facts, "nvidia-bug-report.sh")
    if not script:
        raise UnreadableError("nvidia-bug-report.sh is not installed")
    temporary = "/tmp"
    try:
        with tempfile.TemporaryDirectory(dir=root.locate(_driver_root(facts) + temporary)) as directory:
            log = f"{temporary}/{Path(directory).name}/report.log"
            outcome = process.run([*script, "--output-file", log], BUG_REPORT_SECONDS)
            text = "".join(map(_unzipped, sorted(Path(directory).glob("report.log*"))))
    except OSError as error:
        raise UnreadableError(f"{temporary} cannot be used: {error.strerror}") from None
    if outcome.timed_out:
        evidence.missing.append(f"nvidia-bug-report.log: the script did not end in {BUG_REPORT_SECONDS:g} s")
    if not text:
        said = (outcome.stdout + outcome.stderr).strip()[:200]
        raise UnreadableError(f"the script wrote nothing: {outcome.error or said}")
    return credentials.strip(text)


def _unzipped(path: Path) -> str:
    """Return all that can be read of a file. The script adds one gzip stream after another, and may stop in any."""
    with path.open("rb") as file:
        rest = file.read(_LARGEST_BUG_REPORT)
    if path.suffix != ".gz":
        return rest.decode(errors="replace")
    text = bytearray()
    with contextlib.suppress(zlib.error):
        while rest and len(text) < _LARGEST_BUG_REPORT:
            stream = zlib.decompressobj(wbits=31)
            text += stream.decompress(rest, _LARGEST_BUG_REPORT - len(text))
            rest = stream.unused_data
    return text.decode(errors="replace")
