"""The few functions of libcuda that the test calls, as cuda.h declares them."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_Address = c_uint64  # CUdeviceptr
_Handle = c_void_p  # a context, module, function, event or stream

# cuda.h renames some functions by macro. The plain names are still exported, but take 32-bit sizes and addresses.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetPCIBusId": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_Handle), c_int),
    "cuCtxSetCurrent": (_Handle,),
    "cuCtxSynchronize": (),
    "cuCtxEnablePeerAccess": (_Handle, c_uint),
    "cuCtxDisablePeerAccess": (_Handle,),
    "cuModuleLoadDataEx": (POINTER(_Handle), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)),
    "cuModuleGetFunction": (POINTER(_Handle), _Handle, c_char_p),
    "cuLaunchKernel": (_Handle, *[c_uint] * 7, _Handle, POINTER(c_void_p), POINTER(c_void_p)),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(_Address), c_size_t),
    "cuMemFree_v2": (_Address,),
    "cuMemAllocHost_v2": (POINTER(c_void_p), c_size_t),
    "cuMemFreeHost": (c_void_p,),
    "cuMemsetD32_v2": (_Address, c_uint, c_size_t),
    "cuMemcpyHtoD_v2": (_Address, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, _Address, c_size_t),
    "cuMemcpyPeer": (_Address, _Handle, _Address, _Handle, c_size_t),
    "cuEventCreate": (POINTER(_Handle), c_uint),
    "cuEventRecord": (_Handle, _Handle),
    "cuEventSynchronize": (_Handle,),
    "cuEventElapsedTime": (POINTER(c_float), _Handle, _Handle),
}
_NEWER_NAMES = {"cuEventElapsedTime": "cuEventElapsedTime_v2"}  # from CUDA 12.8, with the same arguments

CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17
CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100
CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
CU_EVENT_BLOCKING_SYNC = 1

CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_ECC_UNCORRECTABLE = 214
CUDA_ERROR_NVLINK_UNCORRECTABLE = 220
CUDA_ERROR_CONTAINED = 226
CUDA_ERROR_ILLEGAL_ADDRESS = 700
CUDA_ERROR_LAUNCH_TIMEOUT = 702
CUDA_ERROR_HARDWARE_STACK_ERROR = 714
CUDA_ERROR_ILLEGAL_INSTRUCTION = 715
CUDA_ERROR_MISALIGNED_ADDRESS = 716
CUDA_ERROR_INVALID_ADDRESS_SPACE = 717
CUDA_ERROR_INVALID_PC = 718
CUDA_ERROR_LAUNCH_FAILED = 719
CUDA_ERROR_UNKNOWN = 999


class CudaError(Exception):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code  # 0 if no call returned it


class Cuda:
    def __init__(self, file: str = "libcuda.so.1") -> None:
        try:
            library = ctypes.CDLL(file)
        except OSError as error:
            raise CudaError(f"the driver's CUDA library cannot be loaded: {error}") from None
        self._functions = {}
        for name, arguments in SIGNATURES.items():
            function = getattr(library, _NEWER_NAMES.get(name, name), None) or getattr(library, name, None)
            if function is None:
                raise CudaError(f"{file} has no {name}")
            function.argtypes, function.restype = arguments, c_int
            self._functions[name] = function
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        if code := self._functions[name](*arguments):
            text = c_char_p()
            self._functions["cuGetErrorName"](code, ctypes.byref(text))
            raise CudaError(f"{name} returned {(text.value or b'an error').decode(errors='replace')} ({code})", code)

    def get(self, name: str, *arguments: Any) -> int:
        """Call a function whose first argument receives a number or a handle, and return that."""
        result = SIGNATURES[name][0]._type_()
        self.call(name, ctypes.byref(result), *arguments)
        return int(result.value or 0)

    def text(self, name: str, device: int) -> str:
        buffer = ctypes.create_string_buffer(256)
        self.call(name, buffer, len(buffer), device)
        return buffer.value.decode(errors="replace")

    def devices(self) -> dict[str, int]:
        """Return each device by its PCI address, as sysfs spells it."""
        found = {}
        for ordinal in range(self.get("cuDeviceGetCount")):
            device = self.get("cuDeviceGet", ordinal)
            found[pci_address(self.text("cuDeviceGetPCIBusId", device))] = device
        return found


def pci_address(bus_id: str) -> str:
    """Return the address as sysfs spells it. Raise ValueError if it is none."""
    domain, bus, rest = bus_id.strip().split(":")
    slot, function = rest.split(".")
    return f"{int(domain, 16):04x}:{int(bus, 16):02x}:{int(slot, 16):02x}.{int(function, 16):x}"
