"""A fault in the toolkit's own config."""

from exporter.host.paths import TOOLKIT_CONFIG

FAULTS = {
    "toolkit_config_broken": (None, lambda n: n.write(TOOLKIT_CONFIG, "[nvidia-container-cli]\nno-cgroups = true\n")),
}
