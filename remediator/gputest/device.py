"""One GPU, as a child process uses it: its context, its memory, its kernels and its clock."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from remediator.gputest import cuda
from remediator.gputest.cuda import Cuda, CudaError

THREADS_PER_BLOCK = 256
_BLOCKS_PER_SM = 8  # as many threads as any SM can hold


class WrongDataError(Exception):
    """The GPU returned wrong data. If `everywhere`, nothing at all was right, as with a defect in the test itself."""

    def __init__(self, message: str, *, everywhere: bool) -> None:
        super().__init__(message)
        self.everywhere = everywhere


class SkippedError(Exception):
    """This GPU, or this stage on it, is left out for the reason given."""


class Device:
    """Every method makes the GPU's context current first, so that one process can use several GPUs."""

    def __init__(self, library: Cuda, handle: int, sources: Mapping[str, bytes]) -> None:
        self.handle = handle
        self._library, self._sources = library, sources
        self._modules: dict[str, int] = {}
        self._kernels: dict[str, int] = {}

        def attribute(number: int) -> int:
            return library.get("cuDeviceGetAttribute", number, handle)

        major = attribute(cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        self.capability = (major, attribute(cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
        self.blocks = attribute(cuda.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) * _BLOCKS_PER_SM
        self.has_watchdog = bool(attribute(cuda.CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT))
        self.is_integrated = bool(attribute(cuda.CU_DEVICE_ATTRIBUTE_INTEGRATED))
        # On Grace, Linux manages the GPU's memory, and may keep its own page cache there.
        self.is_coherent = bool(attribute(cuda.CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES))
        self.context = library.get("cuDevicePrimaryCtxRetain", handle)
        self._start, self._end = (self.get("cuEventCreate", cuda.CU_EVENT_BLOCKING_SYNC) for _ in range(2))

    def call(self, name: str, *arguments: object) -> None:
        self._library.call("cuCtxSetCurrent", self.context)
        self._library.call(name, *arguments)

    def get(self, name: str, *arguments: object) -> int:
        self._library.call("cuCtxSetCurrent", self.context)
        return self._library.get(name, *arguments)

    def memory(self) -> tuple[int, int]:
        """Return the free and the total bytes."""
        free, total = c_size_t(), c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value, total.value

    @contextlib.contextmanager
    def allocated(self, size: int) -> Iterator[int]:
        address = self.get("cuMemAlloc_v2", size)
        try:
            yield address
        finally:
            self.undo("cuMemFree_v2", address)

    @contextlib.contextmanager
    def pinned(self, size: int) -> Iterator[int]:
        address = self.get("cuMemAllocHost_v2", size)
        try:
            yield address
        finally:
            self.undo("cuMemFreeHost", address)

    def undo(self, name: str, argument: int) -> None:
        """Clean up. A failed context fails this too, which must not hide the first error."""
        with contextlib.suppress(CudaError):
            self.call(name, argument)

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, address, size)
        return buffer.raw

    def kernel(self, file: str, name: str) -> int:
        """Return a kernel. The driver compiles its file at the first use."""
        if file not in self._modules:
            self._modules[file] = self._compile(file)
        if name not in self._kernels:
            self._kernels[name] = self.get("cuModuleGetFunction", self._modules[file], name.encode())
        return self._kernels[name]

    def launch(self, kernel: int, *arguments: c_uint32 | c_uint64) -> None:
        """Queue a kernel on the default stream, which runs kernels and copies one after the other."""
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, self.blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, None, pointers, None)

    def timed(self, work: Callable[..., None], *arguments: object) -> float:
        """Queue some work, wait for it, and return its seconds by the GPU's own clock."""
        self.call("cuEventRecord", self._start, None)
        work(*arguments)
        self.call("cuEventRecord", self._end, None)
        self.call("cuEventSynchronize", self._end)
        milliseconds = c_float()
        self.call("cuEventElapsedTime", ctypes.byref(milliseconds), self._start, self._end)
        return max(milliseconds.value / 1000, 1e-6)

    def _compile(self, file: str) -> int:
        log = ctypes.create_string_buffer(1024)
        options = (c_int * 2)(cuda.CU_JIT_ERROR_LOG_BUFFER, cuda.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log))  # a number stands in the place of the pointer
        try:
            return self.get("cuModuleLoadDataEx", self._sources[file], len(options), options, values)
        except CudaError as error:
            said = " ".join(log.value.decode(errors="replace").split())
            raise CudaError(f"{error} for {file}{': ' if said else ''}{said}", error.code) from None
