"""The opt-in remediator: it installs and repairs a node's GPU stack, and acts only on what it has confirmed itself."""

import exporter  # noqa: F401 (it installs the aliases of both packages' released names)
