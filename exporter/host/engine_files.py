"""The files that the repairs of Docker, Podman and CRI-O may edit."""

from exporter.host.crio import TOOLKIT_CONFIG
from exporter.host.facts import Facts, maybe
from exporter.host.facts.engines import Crio, Engines
from exporter.host.paths import Files

PODMAN_DROP_IN = "/etc/containers/containers.conf.d/99-nvidia-cdi.conf"


def crio_drop_in(crio: Crio) -> str:
    return f"{crio.drop_in_directory.rstrip('/')}/99-nvidia.conf"


def _engines(facts: Facts) -> Engines:
    return maybe(facts.engines) or Engines()


def _docker_config(facts: Facts) -> list[str]:
    docker = maybe(_engines(facts).docker)
    return [docker.config_path] if docker else []


def _hooks(facts: Facts) -> list[str]:
    return [hook.path for hook in maybe(_engines(facts).hooks) or ()]


def _crio_config(facts: Facts) -> list[str]:
    crio = maybe(_engines(facts).crio)
    if crio is None:
        return []
    config = maybe(crio.config)
    return [crio_drop_in(crio), TOOLKIT_CONFIG, *(config.files if config else ())]


DOCKER_CONFIG = Files("Docker's daemon.json", on_node=_docker_config)
PODMAN_CONFIG = Files("a drop-in of Podman's containers.conf", (PODMAN_DROP_IN,))
OCI_HOOKS = Files("NVIDIA's OCI hook files", on_node=_hooks)
CRIO_CONFIG = Files("CRI-O's config and drop-ins, and the toolkit's config.toml", on_node=_crio_config)
