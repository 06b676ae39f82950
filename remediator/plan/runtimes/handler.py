"""containerd's nvidia handler as TOML, for each version of its config."""

from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import containerd as judge
from exporter.host.facts import Containerd, known, maybe
from exporter.host.toml import table
from remediator.errors import RefusedError
from remediator.plan.case import Case
from remediator.plan.runtimes.toml_edit import Table, set_keys

RUNTIME = "/usr/bin/nvidia-container-runtime"
_RUNC_V2 = "io.containerd.runc.v2"
PLUGINS = ("cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")  # of config version 1, 2, and later


def is_wanted(case: Case, containerd: Containerd) -> bool:
    """Return whether to add or correct the handler.

    A node can do without it where containerd reads CDI specs. There, only naming the runtime insists on it.
    """
    config = maybe(containerd.config)
    insisted = case.options.runtime == containerd.distribution and config is not None and not config.handler
    return insisted or case.wants(checks.CONTAINERD_RUNTIME_MISSING)


def name(case: Case, containerd: Containerd) -> str:
    return judge.handler_name(case.facts, known(containerd.config))


def plugin(version: int) -> str:
    return PLUGINS[min(version, len(PLUGINS)) - 1]


def tables(
    document: dict[str, Any],
    version: int,
    binary: str,
    *,
    systemd_cgroup: bool | None,
    needs_runc: bool = False,
    name: str = "nvidia",
) -> dict[Table, dict[str, Any]]:
    """A new handler starts as a copy of runc's. One that is there keeps all that is not wrong with it."""
    home = ("plugins", plugin(version), "containerd", "runtimes")
    runtimes = table(document, *home)
    own = table(runtimes, name)
    model = {} if name in runtimes else table(runtimes, "runc")
    settings, options = _plain(model), _plain(table(model, "options"))
    settings["runtime_type"] = own.get("runtime_type") or _RUNC_V2
    options = {key: value for key, value in options.items() if key.lower() not in ("binaryname", "systemdcgroup")}
    options["BinaryName"] = binary
    if systemd_cgroup is not None:
        options["SystemdCgroup"] = systemd_cgroup
    # Before 2.0, naming any runtime drops the built-in runc, and the CRI plugin does not start without it.
    runc: dict[Table, dict[str, Any]] = {}
    if needs_runc and "runc" not in runtimes:
        runc[*home, "runc"] = {"runtime_type": _RUNC_V2}
        if systemd_cgroup:
            runc[*home, "runc", "options"] = {"SystemdCgroup": True}
    return {**runc, (*home, name): settings, (*home, name, "options"): options}


def edited(path: str, text: str, settings: dict[Table, dict[str, Any]]) -> str:
    try:
        return set_keys(text, settings)
    except ValueError:
        raise RefusedError(
            f"The nvidia handler cannot be added to {path} without rewriting other settings, as happens with inline "
            "tables. Add it by hand."
        ) from None


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the empty defaults that `containerd config default` prints."""
    return {name: value for name, value in settings.items() if value and _is_simple(value)}


def _is_simple(value: object) -> bool:
    return all(map(_is_simple, value)) if isinstance(value, list) else isinstance(value, str | int)
