"""A fixture node that answers commands, so that whole repairs run in milliseconds.

Every command is a small model of the real program, which test_lab_*.py run. All state is in the node's files, so a
process that is killed leaves exactly what it had done.
"""

import json
import re
import shlex
import time
import tomllib
import uuid
from dataclasses import replace

from exporter.host import boot_state, gather, packages
from exporter.host.facts import Expected, GpuState, Unknown, maybe
from exporter.host.facts.cri import CriStatus
from exporter.host.root import Root
from exporter.process import Outcome
from remediator.execute.engine import Engine
from remediator.execute.machine import Machine
from remediator.plan.actions import UNDO_SCRIPT
from tests.host.node import DRIVER, TOOLKIT_PACKAGES, case
from tests.repair import simulated_mig

FABRIC_MANAGER, PERSISTENCED = "nvidia-fabricmanager.service", "nvidia-persistenced.service"
OFFERS = {
    **{f"{name}-550-server": DRIVER for name in ("nvidia-driver", "nvidia-dkms", "libnvidia-compute")},
    "nvidia-fabricmanager-550": DRIVER,
    **dict.fromkeys(TOOLKIT_PACKAGES, "1.17.8"),
}


def engine(node, *, wishes=None, unattended=False, **expected):
    settings = gather.Settings(node.path, Expected(**expected))
    return Engine(settings, wishes, unattended=unattended, machine=Simulated(node))


def repair(engine, *checks):
    """Plan, start and advance, through any reboot. Returns the finished run."""
    plan = engine.plan(checks)
    assert plan.steps, plan
    engine.start(checks, plan.hash, plan.disruption)
    return finish(engine)


def finish(engine):
    run = engine.advance()
    return engine.advance() if run and run.state == "rebooting" else run


class Simulated(Machine):
    """`set(...)` changes how it behaves; see DEFAULTS. `commands` is all that it was asked to run."""

    room_for_bundles = 0  # each would cost more than the repair; tests/bundle turns them on

    DEFAULTS = (
        ("offers", OFFERS),
        ("fails", {}),  # the start of a command line: [exit status, output]
        ("gpus", {}),  # address: fields of GpuState
        ("units", {}),  # unit: its state, where that is neither active nor inactive
        ("releases", []),  # of K3s or RKE2: the running one, and the installed one
        ("reset_works", True),
        ("reboot_works", True),  # whether it clears the GPUs' faults
        ("detects_runtime", True),  # K3s or RKE2 finds nvidia-container-runtime
        ("handler_kills_cri", False),
        ("persistent", False),
        ("mig", {}),  # address of a GPU in MIG mode: its instances, each [profile, start, compute profiles]
        ("mig_mode_lasts", True),  # over a reload and a reboot, as before Hopper
        ("clients", [PERSISTENCED]),  # the units that keep a GPU from being reset
    )

    def __init__(self, node):
        super().__init__(node.path)
        self.node, self.live, self._clock = node, True, 0.0
        node.at("/run/systemd/system").mkdir(parents=True, exist_ok=True)
        for program in ("nvidia-smi", "update-initramfs"):
            node.write(f"/usr/bin/{program}")

    def get(self, name):
        file = self.node.at(f"/simulated/{name}")
        return json.loads(file.read_text()) if file.exists() else dict(self.DEFAULTS)[name]

    def set(self, **values):
        for name, value in values.items():
            self.node.write(f"/simulated/{name}", json.dumps(value))

    @property
    def commands(self):
        file = self.node.at("/simulated/commands")
        return file.read_text().splitlines() if file.exists() else []

    def is_active(self, unit):
        return self.node.at(f"/run/systemd/units/invocation:{unit}").is_symlink()

    def fire_timer(self):
        """What the host does when nobody confirms or finishes a repair."""
        for line in self.node.at(UNDO_SCRIPT).read_text().splitlines()[1:]:
            self.ask(shlex.split(line.removesuffix(" || exit 0")))

    def now(self):
        return self._clock

    def sleep(self, seconds):
        self._clock += max(seconds, 60)

    def wait_until_idle(self, say):
        pass

    def look(self, settings):
        facts = gather.look(settings)
        loaded, pci, libraries = maybe(facts.loaded), maybe(facts.pci), maybe(facts.libraries)
        if not loaded or not pci:
            return facts
        if not libraries or libraries.missing or libraries.version != loaded.version:
            return replace(facts, gpu_states=Unknown("nvidia-smi exited with 18"))
        fabric = {}
        if facts.fabric:
            up = self.is_active(FABRIC_MANAGER)
            fabric = {"fabric_state": "Completed" if up else "In Progress", "fabric_status": "Success" if up else ""}
        own = self.get("gpus")
        states = [GpuState(gpu.address, serial="1650", **fabric | own.get(gpu.address, {})) for gpu in pci.gpus]
        in_mig_mode = self.get("mig")
        states = [replace(state, mig_enabled=state.address in in_mig_mode) for state in states]
        facts = replace(facts, gpu_states=tuple(states))
        return replace(facts, boot=boot_state.read(Root(settings.root), facts, ask=False)) if in_mig_mode else facts

    def change(self, argv, seconds, say):
        return self.ask(argv)

    def ask(self, argv, seconds=30):
        line = " ".join(argv)
        self.node.at("/simulated").mkdir(exist_ok=True)
        with self.node.at("/simulated/commands").open("a") as log:
            print(line, file=log)
        for start, (code, output) in self.get("fails").items():
            if line.startswith(start):
                return Outcome(code, output)
        if argv[-1] == "--version":
            releases = self.get("releases")
            return Outcome(0, f"exe version {releases[argv[0][:5] != '/proc']} (abc)\n" if releases else "")
        result = getattr(self, "_" + argv[0].rpartition("/")[2].replace("-", "_"))(*argv[1:])
        return result if isinstance(result, Outcome) else Outcome(0, result or "")

    def _systemctl(self, verb, *words):
        units = [word for word in words if not word.startswith("-")]
        if verb == "reboot":
            return self.reboot()
        if verb == "show":
            link = self.node.at(f"/run/systemd/units/invocation:{units[0]}")
            state = self.get("units").get(units[0], "active" if link.is_symlink() else "inactive")
            invocation = link.readlink() if link.is_symlink() else ""
            return f"ActiveState={state}\nMainPID={7 if state == 'active' else 0}\nInvocationID={invocation}\n"
        for unit in units:
            if verb == "stop":
                self.node.stop(unit)
            elif verb == "restart" or (verb == "start" and not self.is_active(unit)):
                self._start(unit)
        return ""

    def _start(self, unit):
        self.set(units={name: state for name, state in self.get("units").items() if name != unit})
        self.node.link(f"/run/systemd/units/invocation:{unit}", uuid.uuid4().hex)
        self.node.age(f"/run/systemd/units/invocation:{unit}", 0)
        if unit == FABRIC_MANAGER:
            self.set(gpus={a: s for a, s in self.get("gpus").items() if s.get("fabric_state") != "Not Started"})
        if unit == "nvidia-cdi-refresh.service":
            self._nvidia_ctk("cdi", "generate", "--output=/run/cdi/nvidia.yaml")
        if name := re.match("k3s|rke2", unit):
            self._render(f"/var/lib/rancher/{name[0]}/agent/etc/containerd")

    def _render(self, directory):
        config = case("containerd/k3s-v3-ok.toml")
        template = self.node.at(f"{directory}/config-v3.toml.tmpl")
        if not self.get("detects_runtime"):
            config = config.partition("[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.'nvidia']")[0]
            config += re.sub(r"\{\{.*\}\}", "", template.read_text()) if template.exists() else ""
        if self.node.at(f"{directory}/config-v3.toml.d").exists():
            config = f'imports = ["{directory}/config-v3.toml.d/*.toml"]\n{config}'
        self.node.write(f"{directory}/config.toml", config)

    def reboot(self):
        node = self.node
        node.write("/proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")
        node.kernel = self.look(gather.Settings(node.path)).next_kernel.release
        node.write("/proc/sys/kernel/osrelease", node.kernel)
        node.remove("/run/nvidia-gpu-remediator")
        node.unload()
        node.remove(*(f"/proc/{path.name}" for path in node.at("/proc").glob("[0-9]*")))
        simulated_mig.lose_with_the_driver(self)
        node.log("Linux version " + node.kernel)
        if self.get("reboot_works"):
            self.set(gpus={})
        self._modprobe("nvidia")

    def _modprobe(self, *names):
        for name in names:
            if name == "ib_umad" or name.startswith("nvidia_"):
                self.node.write(f"/sys/module/{name}/refcnt")
        if "nvidia" not in names or self.node.at("/sys/module/nvidia").exists():
            return ""
        facts = gather.look(gather.Settings(self.path))
        if facts.kernel.module is None:
            return Outcome(1, "modprobe: FATAL: Module nvidia not found")
        self.node.load(facts.kernel.module.version, facts.kernel.module.flavour)
        for gpu in facts.pci.gpus:
            self.node.gpu(gpu.address, gpu.device)
        return ""

    def _rmmod(self, *names):
        if self.is_active(PERSISTENCED) or self.is_active(FABRIC_MANAGER):
            return Outcome(1, "rmmod: ERROR: Module nvidia is in use")
        if "nvidia" in names:
            self.node.unload()
            simulated_mig.lose_with_the_driver(self)
        self.node.remove(*(f"/sys/module/{name}" for name in names))
        return ""

    def _chroot(self, root, program, *words):
        assert program == "nvidia-smi"
        if not self.node.at(f"{root}/usr/bin/nvidia-smi").exists():
            return Outcome(127, "chroot: failed to run command 'nvidia-smi': No such file or directory")
        return self._nvidia_smi(*words)

    def _nvidia_smi(self, first, *rest):
        if first == "-pm":
            self.set(persistent=rest[0] == "1")
        if first == "mig" or "-mig" in rest:
            return simulated_mig.answer(self, first, *rest)
        if first in ("--gpu-reset", "-r"):
            in_use = any(map(self.is_active, self.get("clients"))) or self.get("persistent")
            if in_use or not self.get("reset_works"):
                return Outcome(255, "GPU 00000000:3B:00.0: In use by another client")
            self._reset(rest[-1].split(",") if "-i" in rest else None, bus="bus" in rest)
        if "persistence_mode" in first:
            return f"00000000:3B:00.0, {'Enabled' if self.get('persistent') else 'Disabled'}\n"
        gpus = gather.look(gather.Settings(self.path)).pci.gpus
        return "".join(f"GPU {index}: NVIDIA L4 (UUID: GPU-{index})\n" for index in range(len(gpus)))

    def _reset(self, addresses, *, bus):
        def is_reset(address):
            return addresses is None or address in addresses

        left = {a: s for a, s in self.get("gpus").items() if not is_reset(a) or (s.get("bus_reset") and not bus)}
        self.set(gpus=left)
        if layouts := self.get("mig"):
            simulated_mig.put(self, {address: [] if is_reset(address) else old for address, old in layouts.items()})

    def _nvidia_ctk(self, group, verb, option, *_):
        if group == "cdi":
            version = gather.look(gather.Settings(self.path)).libraries.version
            self.node.write(option.removeprefix("--output="), case("cdi/fresh.yaml").replace(DRIVER, version))
            return
        for name, number in {"0": "195:0", "1": "195:1", "ctl": "195:255", "-uvm": "509:0"}.items():
            self.node.link(f"/dev/char/{number}", f"../nvidia{name}")

    def ask_runtime(self, socket):
        config = self.node.at("/etc/containerd/config.toml").read_text()
        dead = self.get("handler_kills_cri") and "nvidia" in str(tomllib.loads(config))
        return CriStatus(socket, "no_cri" if dead else "ready")

    def _apt_cache(self, verb, *patterns):
        offers = self.get("offers").items()
        found = [(name, version) for name, version in offers if any(re.fullmatch(p, name) for p in patterns)]
        return "".join(
            f"{name} | {version}-1 | http://mirror.example/ubuntu noble Packages\n" for name, version in found
        )

    def _apt_get(self, *words):
        if "install" not in words or {"--simulate", "--download-only"} & set(words):
            return
        specs = [word for word in words[words.index("install") + 1 :] if not word.startswith(("-", "DPkg"))]
        for name, _, version in (spec.partition("=") for spec in specs):
            self._install(name, version.partition("-")[0] or self.get("offers").get(name, "1.0"))

    def _install(self, name, version):
        node = self.node
        node.packages = {}
        for package in packages.read(self.root).installed:
            node.package(package.name, package.full_version)
        node.package(name, f"{version}-1")
        if name.startswith("nvidia-driver-"):
            self._install(name.replace("nvidia-driver", "libnvidia-compute"), version)
            self._install(name.replace("driver", "dkms"), version)
        elif name.startswith("libnvidia-compute"):
            node.libraries(version)
        elif name.startswith("nvidia-dkms"):
            node.remove("/var/lib/dkms")
            node.dkms(version, state="added")
        elif name.startswith("linux-headers-"):
            node.write(f"/usr/lib/modules/{name.removeprefix('linux-headers-')}/build/Makefile")
        elif name == "nvidia-container-toolkit":
            node.toolkit(version)
        elif "fabricmanager" in name:
            node.write("/usr/bin/nv-fabricmanager")
        elif name == "nvlsm":
            node.write("/opt/nvidia/nvlsm/sbin/nvlsm")

    def _dpkg_query(self, *words):
        found = [package for package in packages.read(self.root).installed if package.name == words[-1]]
        return "".join(f"{package.name} {package.full_version} {package.state}\n" for package in found)

    def _dkms(self, verb, force, module, option, kernel):
        if not self.node.at(f"/usr/lib/modules/{kernel}/build").exists():
            return Outcome(1, f"Error! Your kernel headers for kernel {kernel} cannot be found")
        self.node.module(module.partition("/")[2], kernel)
        self.node.dkms(module.partition("/")[2], kernel)
        return ""

    def _mv(self, force, source, target):
        if not self.node.at(source).exists():
            return Outcome(1, f"mv: cannot stat '{source}'")
        self.node.at(source).replace(self.node.at(target))
        return ""

    def _rm(self, force, *paths):
        self.node.remove(*paths)

    def _journalctl(self, *_):
        return f"{time.ctime()} containerd[7]: failed to load plugin io.containerd.grpc.v1.cri\n"

    def _update_initramfs(self, *_):
        pass
