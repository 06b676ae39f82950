"""The values that NVML gives in one call, `nvmlDeviceGetFieldValues`."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, count
from operator import ne

import pynvml as nvml

from exporter.gpu.nvml import direct
from exporter.gpu.nvml.probes import ECC_COUNTS, SLOW, Handle, Key
from exporter.gpu.nvml.units import flag, joules, ratio, seconds, watts


@dataclass(frozen=True)
class Field:
    key: Key
    id: int
    convert: Callable[[float], float] | None = None
    scope: int = 0
    every: float = 0
    """Seconds for which a value is kept, if it seldom changes."""


def _ecc() -> Iterator[Field]:
    places = {
        "total": "TOTAL",
        "device_memory": "DEV",
        "dram": "DEV",
        "register_file": "REG",
        "l1_cache": "L1",
        "l2_cache": "L2",
        "texture_memory": "TEX",
        "cbu": "CBU",
    }
    for prefix, (uncorrected, aggregate) in ECC_COUNTS.items():
        for place, suffix in places.items():
            constant = f"NVML_FI_DEV_ECC_{'DBE' if uncorrected else 'SBE'}_{'AGG' if aggregate else 'VOL'}_{suffix}"
            if hasattr(nvml, constant):
                shows_new_errors = place == "total" and not aggregate
                yield Field(f"{prefix}.{place}", getattr(nvml, constant), every=0 if shows_new_errors else SLOW)


def _power() -> Iterator[Field]:
    moving = {
        "power.draw.average [W]": nvml.NVML_FI_DEV_POWER_AVERAGE,
        "power.draw.instant [W]": nvml.NVML_FI_DEV_POWER_INSTANT,
        "enforced.power.limit [W]": nvml.NVML_FI_DEV_POWER_CURRENT_LIMIT,
    }
    settings = {
        "power.limit [W]": nvml.NVML_FI_DEV_POWER_REQUESTED_LIMIT,
        "power.default_limit [W]": nvml.NVML_FI_DEV_POWER_DEFAULT_LIMIT,
        "power.min_limit [W]": nvml.NVML_FI_DEV_POWER_MIN_LIMIT,
        "power.max_limit [W]": nvml.NVML_FI_DEV_POWER_MAX_LIMIT,
    }
    for prefix, scope in (("", nvml.NVML_POWER_SCOPE_GPU), ("module.", nvml.NVML_POWER_SCOPE_MODULE)):
        yield from (Field(prefix + header, field_id, watts, scope) for header, field_id in moving.items())
        yield from (Field(prefix + header, field_id, watts, scope, SLOW) for header, field_id in settings.items())


def _slowdown_time() -> Iterator[Field]:
    ids = {
        "sw_power_cap": nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP,
        "sync_boost": nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST,
        "sw_thermal_slowdown": nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
        "hw_thermal_slowdown": nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
        "hw_power_brake_slowdown": nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN,
    }
    for reason, field_id in ids.items():
        yield Field(f"clocks_event_reasons_counters.{reason} [us]", field_id, seconds)


def _power_smoothing() -> Iterator[Field]:
    in_watts = {
        "primary_power_floor": nvml.NVML_FI_PWR_SMOOTHING_PRIMARY_POWER_FLOOR,
        "secondary_power_floor": nvml.NVML_FI_PWR_SMOOTHING_SECONDARY_POWER_FLOOR,
        "min_primary_floor_activation_offset": nvml.NVML_FI_PWR_SMOOTHING_MIN_PRIMARY_FLOOR_ACT_OFFSET,
        "min_primary_floor_activation_point": nvml.NVML_FI_PWR_SMOOTHING_MIN_PRIMARY_FLOOR_ACT_POINT,
    }
    yield from (Field(f"power_smoothing.{name} [W]", field_id, every=SLOW) for name, field_id in in_watts.items())
    window = nvml.NVML_FI_PWR_SMOOTHING_WINDOW_MULTIPLIER
    yield Field("power_smoothing.window_multiplier [ms]", window, _from_ms, every=SLOW)


def _from_ms(milliseconds: float) -> float:
    return milliseconds * 1e-3


FIELDS = (
    Field("gpu_recovery_action", nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
    Field("reset_status.reset_required", nvml.NVML_FI_DEV_RESET_STATUS, flag),
    Field("reset_status.drain_and_reset_recommended", nvml.NVML_FI_DEV_DRAIN_AND_RESET_STATUS, flag),
    Field("ecc.mode.current", nvml.NVML_FI_DEV_ECC_CURRENT, every=SLOW),
    Field("ecc.mode.pending", nvml.NVML_FI_DEV_ECC_PENDING, every=SLOW),
    *_ecc(),
    Field("retired_pages.single_bit_ecc.count", nvml.NVML_FI_DEV_RETIRED_SBE),
    Field("retired_pages.double_bit.count", nvml.NVML_FI_DEV_RETIRED_DBE),
    Field("retired_pages.pending", nvml.NVML_FI_DEV_RETIRED_PENDING, flag),
    Field("remapped_rows.correctable", nvml.NVML_FI_DEV_REMAPPED_COR, every=SLOW),
    Field("remapped_rows.uncorrectable", nvml.NVML_FI_DEV_REMAPPED_UNC, every=SLOW),
    Field("remapped_rows.correctable_inactive", nvml.NVML_FI_DEV_REMAPPED_ROWS_COR_INACTIVE, every=SLOW),
    Field("remapped_rows.uncorrectable_inactive", nvml.NVML_FI_DEV_REMAPPED_ROWS_UNC_INACTIVE, every=SLOW),
    Field("remapped_rows.pending", nvml.NVML_FI_DEV_REMAPPED_PENDING, flag),
    Field("remapped_rows.failure", nvml.NVML_FI_DEV_REMAPPED_FAILURE, flag),
    Field("temperature.memory", nvml.NVML_FI_DEV_MEMORY_TEMP),
    *_power(),
    *_power_smoothing(),
    Field("edpp_multiplier [%]", nvml.NVML_FI_DEV_EDPP_MULTIPLIER, ratio, every=SLOW),
    *_slowdown_time(),
    Field(("energy_joules_total", ()), nvml.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION, joules),
    Field(("pcie_replays_total", ()), nvml.NVML_FI_DEV_PCIE_REPLAY_COUNTER),
)

# NVIDIA renumbered these in driver 580.82. On 575 and the first 580, today's ids are power smoothing's settings.
_EARLIER_IDS = {
    nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN: 251,
    nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: 252,
    nvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN: 253,
}


def as_numbered_by(branch: int, release: int, fields: Sequence[Field]) -> Sequence[Field]:
    """Return the fields with the ids that this driver has for them."""
    if (575, 0) <= (branch, release) < (580, 82):
        return [replace(field, id=_EARLIER_IDS.get(field.id, field.id)) for field in fields]
    return fields


_LINK_ERRORS = {
    "replay": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    "recovery": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    "crc": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    # NVLink 5 counts these instead.
    "link_recovery": nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    "symbol": nvml.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
}
_LINK_ACTIVE_OR_ASLEEP = (1, 2)
_MAX_LINKS = 72


def link_fields(handle: Handle, failures: dict[Key, int] | None = None) -> Iterator[Field]:
    """Yield the fields of each link. If the links cannot be counted, `failures` gets the return code."""
    found: dict[Key, float] = {}
    links = Batch([Field("links", nvml.NVML_FI_DEV_NVLINK_LINK_COUNT)])
    links.read(handle, found, {} if failures is None else failures)
    for link in range(min(int(found.get("links", 0)), _MAX_LINKS)):
        yield from _fields_of_link(link)


@cache
def _fields_of_link(link: int) -> Sequence[Field]:
    """All GPUs share these and their keys, so that a collection has far less memory to fetch."""
    label = ("link", str(link))
    fields = [Field(("nvlink_up", (label,)), nvml.NVML_FI_DEV_NVLINK_GET_STATE, _link_is_up, link)]
    for kind, field_id in _LINK_ERRORS.items():
        fields.append(Field(("nvlink_errors_total", (label, ("type", kind))), field_id, scope=link, every=SLOW))
    return fields


def _link_is_up(state: float) -> int:
    return 1 if state in _LINK_ACTIVE_OR_ASLEEP else 0


# A value is a union, which is read as its widest member.
_NARROWER: dict[int, Callable[[int], float]] = {
    nvml.NVML_VALUE_TYPE_UNSIGNED_INT: lambda bits: bits & 0xFFFF_FFFF,
    nvml.NVML_VALUE_TYPE_UNSIGNED_SHORT: lambda bits: bits & 0xFFFF,
    nvml.NVML_VALUE_TYPE_SIGNED_INT: lambda bits: ctypes.c_int32(bits).value,
    nvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: lambda bits: ctypes.c_int64(bits).value,
    nvml.NVML_VALUE_TYPE_DOUBLE: lambda bits: struct.unpack("=d", struct.pack("=Q", bits))[0],
}


class Batch:
    """The binding's own wrapper fills and reads its array attribute by attribute, at more cost than all other calls."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.code = 0  # what the latest call returned
        self._array = (nvml.c_nvmlFieldValue_t * len(fields))()
        for slot, field in zip(self._array, fields, strict=True):
            slot.fieldId, slot.scopeId, slot.nvmlReturn = field.id, field.scope, nvml.NVML_ERROR_NOT_SUPPORTED
        self._blank = bytes(self._array)
        self._types = direct.column(self._array, "valueType", "I")
        self._codes = direct.column(self._array, "nvmlReturn", "I")
        self._bits = direct.column(self._array, "value", "Q")
        self._last_outcome: object = None
        self._last_bits: list[int] = []
        self._values: dict[Key, float] = {}
        self._failures: dict[Key, int] = {}

    def read(self, handle: Handle, values: dict[Key, float], failures: dict[Key, int]) -> None:
        """Put each field's value into `values`, or its return code into `failures`."""
        if not self.fields:
            return
        ctypes.memmove(self._array, self._blank, len(self._blank))
        call = getattr(nvml.nvmlLib, "nvmlDeviceGetFieldValues", None)
        self.code = call(handle, len(self.fields), self._array) if call else nvml.NVML_ERROR_FUNCTION_NOT_FOUND
        if self.code:
            failures.update((field.key, self.code) for field in self.fields)
            return
        types, codes, bits = self._types.tolist(), self._codes.tolist(), self._bits.tolist()
        changed: Iterable[int] = range(len(bits))
        if (types, codes) == self._last_outcome:
            changed = compress(count(), map(ne, bits, self._last_bits))
        for slot in changed:
            self._decode(self.fields[slot], types[slot], codes[slot], bits[slot])
        self._last_outcome, self._last_bits = (types, codes), bits
        values |= self._values
        failures |= self._failures

    def _decode(self, field: Field, kind: int, code: int, bits: int) -> None:
        """Take in a result that may differ from the previous one."""
        if code:
            self._values.pop(field.key, None)
            self._failures[field.key] = code
            return
        raw = _NARROWER[kind](bits) if kind in _NARROWER else bits
        self._failures.pop(field.key, None)
        self._values[field.key] = field.convert(raw) if field.convert else raw
