"""One fault for each check. Every module here has a table `FAULTS`, and they are all merged.

An entry is `check: (prepare, damage)`. Both take the healthy fixture node: `prepare`, which may be None, gives it what
the check needs in order to apply, and `damage` breaks it. Each entry is then tested as a diagnosis, as doctor's advice
and as a repair. A check that only a running program can make fail is listed in a module's `ONLY_WHEN_ASKED` instead.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
FAULTS = {name: fault for module in _MODULES for name, fault in module.FAULTS.items()}
ONLY_WHEN_ASKED = {name for module in _MODULES for name in getattr(module, "ONLY_WHEN_ASKED", ())}
EXPECTED = {"driver": "550", "toolkit": "1.17", "gpus": 2}
