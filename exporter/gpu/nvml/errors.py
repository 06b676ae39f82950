"""NVML's return codes, grouped by what we do about them."""

import pynvml as nvml

UNSUPPORTED = {
    nvml.NVML_ERROR_INVALID_ARGUMENT,  # also the answer to a field id that is newer than the driver
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    nvml.NVML_ERROR_DEPRECATED,
}
DRIVER_GONE = {
    nvml.NVML_ERROR_UNINITIALIZED,
    nvml.NVML_ERROR_DRIVER_NOT_LOADED,
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
}
UNREACHABLE = {nvml.NVML_ERROR_GPU_IS_LOST, *DRIVER_GONE}
"""No further call about this GPU is worth making. Any other code may concern only the one call that returned it."""

_CAUSES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: "libnvidia-ml.so.1 cannot be loaded (in a container: is its runtime NVIDIA's?)",
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA kernel module is not loaded",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "driver/library version mismatch: the loaded module is not the library's",
}


def explain(error: nvml.NVMLError) -> str:
    return f"NVML error {error.value}: {_CAUSES.get(error.value) or error}"
