"""Keeps released import paths and names working after the code behind them has moved.

Our own code uses only the new names: mypy does not see these, and so reports any use of one.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# A released module, or "module:name", and where it is now. A module that moved needs no row for the names that it kept.
MOVED = {
    "exporter.checks.monitor": "exporter.monitor",
    "exporter.gpu.flights": "exporter.gpu.single_flight",
    "exporter.gpu.flights:Flights": "exporter.gpu.single_flight:SingleFlight",
    "exporter.gpu.nvml.plan:Plan": "exporter.gpu.nvml.plan:QueryPlan",
    "exporter.gpu.nvml.probes:Probe": "exporter.gpu.nvml.probes:Query",
    "exporter.gpu.process": "exporter.process",
    "exporter.host.kernel.report:Report": "exporter.host.kernel.report:LogReport",
    "exporter.checks.toolkit:cdi_stale": "exporter.checks.cdi:stale",
    "exporter.host.system:owners": "exporter.host.owners:read",
    "exporter.host.toolkit:parse_toml": "exporter.host.toml:parse_toml",
    "exporter.host.toolkit:table": "exporter.host.toml:table",
    "exporter.host.vendors:Probe": "exporter.host.vendors:ListCommand",
    "remediator.cluster.gpurepair:Plan": "remediator.cluster.gpurepair:PlanStatus",
    "remediator.cluster.gpurepair:Report": "remediator.cluster.gpurepair:AgentStatus",
    "remediator.cluster.gpurepair:Run": "remediator.cluster.gpurepair:RunStatus",
    "remediator.cluster.gpurepair:Step": "remediator.cluster.gpurepair:StepStatus",
    "remediator.cluster.mirror": "remediator.cluster.informer",
    "remediator.cluster.mirror:Mirror": "remediator.cluster.informer:Informer",
    "remediator.execute.job:Patience": "remediator.execute.job:StepTimeouts",
    "remediator.execute.undo:owe": "remediator.execute.undo:register",
    "remediator.execute.undo:repay": "remediator.execute.undo:roll_back",
    "remediator.plan.actions:Run": "remediator.plan.actions:Execute",
    "remediator.commands.options:add_wishes": "remediator.commands.options:add_repair_options",
    "remediator.commands.options:wishes": "remediator.commands.options:repair_options",
    "remediator.plan.activation": "remediator.plan.nvidia.activation",
    "remediator.plan.activation:PAUSED": "remediator.plan.nvidia.pause:PAUSED",
    "remediator.plan.activation:quarantine": "remediator.plan.nvidia.quarantine:steps",
    "remediator.plan.activation:reboot_objection": "exporter.checks.safety:reboot_objection",
    "remediator.plan.activation:unbootable": "exporter.checks.safety:unbootable",
    "remediator.plan.apt_sources": "remediator.plan.packages.apt_sources",
    "remediator.plan.case:Wishes": "remediator.plan.case:RepairOptions",
    "remediator.plan.containerd": "remediator.plan.runtimes.containerd",
    "remediator.plan.containerd:CHECKS": "exporter.checks.catalogue:CONTAINERD_FAULTS",
    "remediator.plan.containerd:steps": "remediator.plan.runtimes.table:steps",
    "remediator.plan.driver": "remediator.plan.nvidia.driver",
    "remediator.plan.driver:REPLACING": "exporter.checks.catalogue:WRONG_DRIVER",
    "remediator.plan.fabric": "remediator.plan.nvidia.fabric",
    "remediator.plan.fabric:CHECKS": "exporter.checks.catalogue:FABRIC_FAULTS",
    "remediator.plan.fresh_driver": "remediator.plan.nvidia.fresh_driver",
    "remediator.plan.handler": "remediator.plan.runtimes.handler",
    "remediator.plan.image": "remediator.plan.provision.image",
    "remediator.plan.labels": "remediator.plan.provision.labels",
    "remediator.plan.local_driver": "remediator.plan.nvidia.local_driver",
    "remediator.plan.managers": "remediator.plan.packages.managers",
    "remediator.plan.modules": "remediator.plan.nvidia.modules",
    "remediator.plan.modules:build_command": "exporter.checks.commands:build_command",
    "remediator.plan.modules:driver_version": "exporter.checks.safety:driver_version",
    "remediator.plan.modules:misfit": "exporter.checks.safety:misfit",
    "remediator.plan.modules:rejection": "exporter.checks.safety:rejection",
    "remediator.plan.modules:unsuitable": "exporter.checks.safety:unsuitable",
    "remediator.plan.nvidia:bake": "remediator.plan.nvidia.stack:bake",
    "remediator.plan.nvidia:steps": "remediator.plan.table:steps",
    "remediator.plan.rancher": "remediator.plan.runtimes.rancher",
    "remediator.plan.rancher:skew": "exporter.checks.safety:skew",
    "remediator.plan.repositories": "remediator.plan.packages.repositories",
    "remediator.plan.sources": "remediator.plan.nvidia.sources",
    "remediator.plan.stacks": "remediator.plan.provision.stacks",
    "remediator.plan.toml_edit": "remediator.plan.runtimes.toml_edit",
    "remediator.plan.toolkit": "remediator.plan.nvidia.toolkit",
    "remediator.plan.toolkit:REFRESH_UNIT": "remediator.plan.nvidia.cdi:REFRESH_UNIT",
    "remediator.plan.toolkit:cdi": "remediator.plan.nvidia.cdi:steps",
    "remediator.plan.units": "remediator.plan.provision.units",
    "remediator.plan.vgpu": "exporter.host.vgpu",
}


def install() -> None:
    """Make Python's import system consult the table."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._lost_names: dict[str, dict[str, str]] = {}  # by the module's present path
        for old, new in MOVED.items():
            module, _, name = old.partition(":")
            if name:
                self._lost_names.setdefault(MOVED.get(module, module), {})[name] = new

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        loader: Any
        if name in MOVED:
            loader = _MovedModuleLoader()
            return ModuleSpec(name, loader)
        if name in self._lost_names and (spec := PathFinder.find_spec(name, path, target)):
            loader = _LostNamesLoader(spec.loader, self._lost_names[name])
            spec.loader = loader
            return spec
        return None


class _MovedModuleLoader:
    """Answers an import of an old path with the very module at the new path."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = importlib.import_module(MOVED[placeholder.__name__])


class _LostNamesLoader:
    """Loads a module as usual, and then has it look up on demand the names that it no longer defines."""

    def __init__(self, loader: Any, names: dict[str, str]) -> None:
        self._loader = loader
        self._names = names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> Any:
            if name == "__all__":  # for `from module import *`
                return [each for each in (*vars(module), *self._names) if not each.startswith("_")]
            if name not in self._names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            home, _, new_name = self._names[name].partition(":")
            return getattr(importlib.import_module(home), new_name)

        self._loader.exec_module(module)
        vars(module)["__getattr__"] = look_up
