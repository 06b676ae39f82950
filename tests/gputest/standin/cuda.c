/* A stand-in for libcuda.so.1, compiled against NVIDIA's cuda.h. It executes the PTX that it is given.
 *
 * STANDIN_CUDA holds settings, one on each line. "gpus N" comes first. Each other line is "GPU SETTING VALUE", where
 * GPU is an index or "*". A fault changes what the hardware does, and only the kernels can notice it.
 *
 *   memory BYTES        its size                     used BYTES          what another process has taken
 *   allocations N       how many succeed at once     attribute:NUMBER N  a device attribute
 *   stuck_bit N         this bit of the memory always reads as 1
 *   dead_line N         this bit of an address is ignored, so two places share one cell
 *   wrong:KERNEL SM     one product on this SM is wrong; with -2, a product of every thread
 *   host_flips BYTES    a copy of this size to the host has one bit wrong
 *   most_peers N        how many peers it can have enabled at once
 *   peer_flips:GPU 1    so has a copy to this GPU    peer_drops:GPU 1    a copy to it never arrives
 *   no_peers 1          it has no direct path        peer_hangs:GPU 1    a copy to it never ends
 *   hang:KERNEL 1       this kernel never ends       signal:KERNEL N     it ends the process with this signal
 *   idle:KERNEL 1       it does nothing              error:KERNEL CODE   it spoils the context with this error
 *   fail:FUNCTION CODE  a call returns this error    slow PERCENT        its work takes this much longer
 *   first_block N       the blocks before this one are not executed
 *
 * Events read a clock that counts instructions and bytes, so no speed depends on the machine that runs the tests. */
#define _GNU_SOURCE
#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ptx.h"

enum { MOST_GPUS = 16, MOST_BLOCKS = 64, MOST_PEERS = 8 };

typedef struct { uint64_t offset, size; } Block;
struct CUctx_st {
    int index, spoiled, count;
    unsigned peers;
    uint64_t base, size;
    long long stuck_bit, dead_line;
    unsigned char *memory;
    Block blocks[MOST_BLOCKS]; /* in the order of their offsets */
    double clock;
};
struct CUevent_st { CUcontext owner; double time; };
struct CUmod_st { CUcontext owner; Kernel *kernels; };
struct CUfunc_st { CUcontext owner; Kernel *kernel; };

static struct CUctx_st gpus[MOST_GPUS];
static int visible = -1;
static __thread CUcontext current;

static long long setting(int gpu, const char *name, const char *detail, long long otherwise) {
    for (int any = 0; any < 2; any++) {
        char key[128], who[16] = "*";
        if (!any) sprintf(who, "%d", gpu);
        snprintf(key, sizeof key, "\n%s %s%s%s ", who, name, *detail ? ":" : "", detail);
        const char *found = strstr(getenv("STANDIN_CUDA"), key);
        if (found) return strtoll(found + strlen(key), NULL, 0);
    }
    return otherwise;
}

static long long numbered(int gpu, const char *name, int number, long long otherwise) {
    char detail[16];
    sprintf(detail, "%d", number);
    return setting(gpu, name, detail, otherwise);
}

#define TRY(call) do { int error = (call); if (error) return error; } while (0)
#define REQUIRE(condition, error) TRY((condition) ? 0 : CUDA_ERROR_##error)
#define ON_DEVICE(device) \
    REQUIRE(visible >= 0, NOT_INITIALIZED); \
    REQUIRE(device >= 0 && device < visible, INVALID_DEVICE); \
    TRY(setting(gpus[device].index, "fail", __func__, 0))
#define IN_CONTEXT \
    REQUIRE(current, INVALID_CONTEXT); \
    TRY(current->spoiled); \
    TRY(setting(current->index, "fail", __func__, 0))

/* If STANDIN_HANGS names a directory, a process that hangs leaves its id there. */
static void hang(void) {
    char *path;
    if (getenv("STANDIN_HANGS") && asprintf(&path, "%s/%d", getenv("STANDIN_HANGS"), getpid()) > 0) fclose(fopen(path, "w"));
    for (;;) pause();
}

static void spend(double milliseconds) {
    current->clock += milliseconds * (100 + setting(current->index, "slow", "", 0)) / 100;
}

static int is_allocated(CUcontext gpu, uint64_t address, uint64_t size) {
    static int last;
    uint64_t offset = address - gpu->base;
    for (int tried = 0; tried < gpu->count; tried++, last++) {
        if (last >= gpu->count) last = 0;
        const Block *block = &gpu->blocks[last];
        if (offset - block->offset < block->size && offset + size <= block->offset + block->size) return 1;
    }
    return 0;
}

static uint64_t cell(CUcontext gpu, uint64_t address) {
    return (address - gpu->base) & ~(gpu->dead_line < 0 ? 0 : 1ull << gpu->dead_line);
}

/* Every access that does not cross 256 bytes goes through these two. */
static void fetch(CUcontext gpu, uint64_t address, size_t size, void *to) {
    uint64_t at = cell(gpu, address), stuck = gpu->stuck_bit / 8 - at;
    memcpy(to, gpu->memory + at, size);
    if (gpu->stuck_bit >= 0 && stuck < size) ((unsigned char *)to)[stuck] |= 1 << gpu->stuck_bit % 8;
}
static void put(CUcontext gpu, uint64_t address, size_t size, const void *from) {
    memcpy(gpu->memory + cell(gpu, address), from, size);
}

static int load(uint64_t address, int size, uint64_t *value) {
    REQUIRE(address % size == 0, MISALIGNED_ADDRESS);
    REQUIRE(is_allocated(current, address, size), ILLEGAL_ADDRESS);
    fetch(current, address, size, value);
    return 0;
}

static int store(uint64_t address, int size, uint64_t value) {
    REQUIRE(address % size == 0, MISALIGNED_ADDRESS);
    REQUIRE(is_allocated(current, address, size), ILLEGAL_ADDRESS);
    put(current, address, size, &value);
    return 0;
}

CUresult cuInit(unsigned flags) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(!flags, INVALID_VALUE);
    TRY(setting(-1, "fail", __func__, 0));
    visible = 0;
    for (int index = atoi(getenv("STANDIN_CUDA") + strlen("gpus ")) - 1; index >= 0; index--) { /* not the bus's order */
        char uuid[32];
        sprintf(uuid, "GPU-%08x-", index + 1);
        if (wanted && !strstr(wanted, uuid)) continue;
        CUcontext gpu = &gpus[visible++];
        gpu->index = index;
        gpu->size = setting(index, "memory", "", 128 << 10);
        gpu->base = ((index + 1ull) << 40) - (50 << 10); /* so that a buffer lies across a multiple of 4 GiB */
        gpu->stuck_bit = setting(index, "stuck_bit", "", -1);
        gpu->dead_line = setting(index, "dead_line", "", -1);
        gpu->memory = mmap(NULL, gpu->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        REQUIRE(gpu->memory != MAP_FAILED, OUT_OF_MEMORY);
    }
    REQUIRE(visible, NO_DEVICE);
    return 0;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    switch (code) {
#define NAME(error) case error: *name = #error; return 0
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_ECC_UNCORRECTABLE);
        NAME(CUDA_ERROR_INVALID_PTX);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_SYSTEM_NOT_READY);
    default: *name = NULL; return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetCount(int *count) { REQUIRE(visible >= 0, NOT_INITIALIZED); *count = visible; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ON_DEVICE(ordinal); *device = ordinal; return 0; }

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ON_DEVICE(device);
    snprintf(name, size, "NVIDIA H100 80GB HBM3");
    return 0;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
    ON_DEVICE(device);
    snprintf(id, size, "0000:%02X:00.0", 0x1a + gpus[device].index);
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ON_DEVICE(device);
    int usual = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) usual = 1;
    *value = numbered(gpus[device].index, "attribute", attribute, usual);
    return 0;
}

static int attribute_of_current(CUdevice_attribute attribute) {
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, current - gpus);
    return value;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ON_DEVICE(device);
    *can = device != peer && !setting(gpus[device].index, "no_peers", "", 0) && !setting(gpus[peer].index, "no_peers", "", 0);
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { ON_DEVICE(device); *context = &gpus[device]; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return 0; }
CUresult cuCtxSynchronize(void) { IN_CONTEXT; return 0; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(!flags && peer != current, INVALID_VALUE);
    REQUIRE(!(current->peers >> peer->index & 1), PEER_ACCESS_ALREADY_ENABLED);
    REQUIRE(__builtin_popcount(current->peers) < setting(current->index, "most_peers", "", MOST_PEERS), TOO_MANY_PEERS);
    current->peers |= 1u << peer->index;
    return 0;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) { IN_CONTEXT; current->peers &= ~(1u << peer->index); return 0; }

CUresult cuModuleLoadDataEx(CUmodule *module, const void *text, unsigned count, CUjit_option *options, void **values) {
    IN_CONTEXT;
    char *log = NULL;
    size_t size = 0;
    int target = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) size = (size_t)values[i];
    }
    Kernel *kernels = ptx_parse(text, &target, log, size);
    int major = attribute_of_current(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    REQUIRE(kernels && target <= major * 10 + attribute_of_current(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), INVALID_PTX);
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){current, kernels};
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(ptx_find(module->kernels, name), NOT_FOUND);
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){module->owner, ptx_find(module->kernels, name)};
    return 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments, void **extra) {
    IN_CONTEXT;
    REQUIRE(function->owner == current, INVALID_HANDLE);
    REQUIRE(blocks && threads && threads <= 1024 && grid_y * grid_z * block_y * block_z == 1, INVALID_VALUE);
    REQUIRE(!shared && !stream && !extra, INVALID_VALUE);
    const char *name = ptx_name(function->kernel);
    int gpu = current->index;
    Launch launch = {
        blocks, threads, attribute_of_current(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), setting(gpu, "first_block", "", 0),
        arguments, load, store, setting(gpu, "wrong", name, -1), 0,
    };
    if (setting(gpu, "hang", name, 0)) hang();
    if (setting(gpu, "signal", name, 0)) raise(setting(gpu, "signal", name, 0));
    current->spoiled = setting(gpu, "error", name, 0); /* as on a GPU, only a later call reports it */
    if (!current->spoiled && !setting(gpu, "idle", name, 0)) current->spoiled = ptx_run(function->kernel, &launch);
    spend(launch.instructions * 0.01 + 0.01);
    return 0;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    IN_CONTEXT;
    *total = current->size;
    *free = current->size - setting(current->index, "used", "", 0);
    for (int i = 0; i < current->count; i++) *free -= current->blocks[i].size;
    return 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(current->count < setting(current->index, "allocations", "", MOST_BLOCKS), OUT_OF_MEMORY);
    Block *blocks = current->blocks;
    uint64_t offset = 0;
    int i = 0;
    for (; i < current->count && offset + size > blocks[i].offset; i++) offset = (blocks[i].offset + blocks[i].size + 255) & ~255ull;
    REQUIRE(offset + size <= current->size - setting(current->index, "used", "", 0), OUT_OF_MEMORY);
    memmove(blocks + i + 1, blocks + i, (current->count++ - i) * sizeof *blocks);
    blocks[i] = (Block){offset, size};
    *address = current->base + offset;
    return 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    Block *blocks = current->blocks;
    for (int i = 0; i < current->count; i++)
        if (current->base + blocks[i].offset == address) {
            memmove(blocks + i, blocks + i + 1, (--current->count - i) * sizeof *blocks);
            return 0;
        }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocHost(void **address, size_t size) { IN_CONTEXT; *address = malloc(size); return 0; }
CUresult cuMemFreeHost(void *address) { IN_CONTEXT; free(address); return 0; }

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
    IN_CONTEXT;
    for (size_t i = 0; i < count; i++) TRY(store(address + 4 * i, 4, value));
    return 0;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    IN_CONTEXT;
    REQUIRE(is_allocated(current, to, size), INVALID_VALUE);
    for (size_t i = 0; i < size; i++) put(current, to + i, 1, (const char *)from + i);
    spend(size * 1e-3);
    return 0;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    IN_CONTEXT;
    REQUIRE(is_allocated(current, from, size), INVALID_VALUE);
    for (size_t i = 0; i < size; i++) fetch(current, from + i, 1, (char *)to + i);
    if (size == (size_t)setting(current->index, "host_flips", "", 0)) ((char *)to)[size / 2] ^= 4;
    spend(size * 1e-3);
    return 0;
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender, size_t size) {
    IN_CONTEXT;
    REQUIRE(is_allocated(receiver, to, size) && is_allocated(sender, from, size), INVALID_VALUE);
    int is_direct = sender->peers >> receiver->index & 1; /* or else it goes through the host, around any fault */
    int flips = is_direct && numbered(sender->index, "peer_flips", receiver->index, 0);
    int drops = is_direct && numbered(sender->index, "peer_drops", receiver->index, 0);
    if (is_direct && numbered(sender->index, "peer_hangs", receiver->index, 0)) hang();
    for (size_t i = 0; i < size && !drops; i++) {
        char byte;
        fetch(sender, from + i, 1, &byte);
        byte ^= flips && i == size / 2;
        put(receiver, to + i, 1, &byte);
    }
    spend(size * 1e-4);
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING), INVALID_VALUE);
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){current, 0};
    return 0;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(event->owner == current && !stream, INVALID_HANDLE);
    event->time = current->clock;
    return 0;
}

CUresult cuEventSynchronize(CUevent event) { return event->owner->spoiled; }
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) { *milliseconds = end->time - start->time; return 0; }
