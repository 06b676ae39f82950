/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's own nvml.h: a node of H100s on driver 590.
 *
 * It supports what such a GPU supports, and answers the rest as the real library does. The environment steers it:
 *   STANDIN_GPUS    how many GPUs there are (8)
 *   STANDIN_CALLS   a file to which each call appends its name
 *   STANDIN_MOVING  if set, the load, clocks, power and temperatures change at each call, as on a busy node
 *   STANDIN_DELAY   microseconds that each call takes, and each field in a batched call
 *   STANDIN_SCRIPT  a file that is read at each call. Each line is `VERB GPU WORD NUMBER`; GPU -1 is any, or none:
 *     hang 3 FUNCTION 0     block for as long as the line is there. `*` is every function
 *     lock 3 FUNCTION 0     hang, and block every other call in this process too
 *     crash 3 FUNCTION 0    die of SIGSEGV
 *     error 3 FUNCTION 15   return this code
 *     set 3 NAME 1          change a value: see the uses of setting()
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIB (1ULL << 20)
#define NO_GPU (-1)
#define LINKS 18

/* A handle holds the GPU's index, and above it the MIG slot, both counted from 1. */
#define HANDLE(gpu, slot) ((nvmlDevice_t)(uintptr_t)((gpu) + 1 + (((slot) + 1) << 16)))
#define GPU ((int)((uintptr_t)d & 0xffff) - 1)
#define SLOT ((int)((uintptr_t)d >> 16) - 1)

static const struct { unsigned gi, ci; const char *profile; unsigned long long mib; } instances[] = {
    {2, 0, "1c.3g.40gb", 40192}, {2, 1, "2c.3g.40gb", 40192}, {9, 0, "1g.10gb", 9984}};

static int scripted(const char *verb, int gpu, const char *word, long long *number) {
    static const char *path = "";
    if (path && !*path) path = getenv("STANDIN_SCRIPT");
    FILE *script = path ? fopen(path, "r") : NULL;
    char v[16], w[96];
    int g, found = 0;
    long long n;
    while (script && fscanf(script, "%15s %d %95s %lli", v, &g, w, &n) == 4)
        if (!strcmp(v, verb) && (g == gpu || g == NO_GPU) && (!strcmp(w, word) || !strcmp(w, "*"))) {
            found = 1;
            if (number) *number = n;
        }
    if (script) fclose(script);
    return found;
}

static long long setting(int gpu, const char *name, long long usual) {
    scripted("set", gpu, name, &usual);
    return usual;
}

static double seconds_on(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static int moving;
static double delay;
__attribute__((constructor)) static void configure(void) {
    moving = getenv("STANDIN_MOVING") != NULL;
    delay = getenv("STANDIN_DELAY") ? atof(getenv("STANDIN_DELAY")) / 1e6 : 0;
}

/* It spins, since a sleep this short would overshoot by a third. So the time also shows as CPU time. */
static void take_time(int units) {
    if (!delay) return;
    double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + units * delay;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end) {}
}

/* A number below the limit while the values move, and otherwise 0. */
static unsigned wobble(unsigned limit) { return moving ? random() % limit : 0; }

static nvmlReturn_t enter(const char *function, int gpu) {
    static volatile int locked;
    static int calls = -2;
    if (calls == -2) calls = getenv("STANDIN_CALLS") ? open(getenv("STANDIN_CALLS"), O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (calls >= 0) dprintf(calls, "%s\n", function);
    take_time(1);
    while (locked && gpu != NO_GPU) usleep(20000);
    if (scripted("lock", gpu, function, NULL)) {
        for (locked = 1; scripted("lock", gpu, function, NULL);) usleep(20000);
        locked = 0;
    }
    while (scripted("hang", gpu, function, NULL)) usleep(20000);
    if (scripted("crash", gpu, function, NULL)) raise(SIGSEGV);
    long long code = NVML_SUCCESS;
    scripted("error", gpu, function, &code);
    return code;
}

#define CALL(gpu, function, parameters, ...) \
    nvmlReturn_t function parameters { \
        nvmlReturn_t code = enter(#function, gpu); \
        if (code) return code; \
        __VA_ARGS__; \
        return NVML_SUCCESS; \
    }
#define LIST(...) __VA_ARGS__
#define GET(name, parameters, ...) CALL(GPU, nvmlDeviceGet##name, (nvmlDevice_t d, LIST parameters), __VA_ARGS__)
#define VALUE(name, type, value) GET(name, (type * out), *out = (value))
#define TEXT(name, ...) GET(name, (char *out, unsigned size), snprintf(out, size, __VA_ARGS__))
#define REFUSE_IF(condition) if (condition) return NVML_ERROR_NOT_SUPPORTED
#define UNSUPPORTED(name, parameters) GET(name, parameters, REFUSE_IF(1))
#define BRANCH setting(NO_GPU, "branch", 590)
#define RELEASE setting(NO_GPU, "release", 48)
#define IN_MIG_MODE setting(GPU, "mig", 0)
#define ENGINE(name) GET(name##Utilization, (unsigned *use, unsigned *period), REFUSE_IF(IN_MIG_MODE); *use = 0; *period = 200000)

static unsigned gpu_count(void) { return setting(NO_GPU, "gpus", getenv("STANDIN_GPUS") ? atoi(getenv("STANDIN_GPUS")) : 8); }

CALL(NO_GPU, nvmlInitWithFlags, (unsigned flags), )
CALL(NO_GPU, nvmlShutdown, (void), )
CALL(NO_GPU, nvmlSystemGetDriverVersion, (char *out, unsigned size), snprintf(out, size, "%lld.%lld.01", BRANCH, RELEASE))
CALL(NO_GPU, nvmlSystemGetCudaDriverVersion, (int *out), *out = 13010)
CALL(NO_GPU, nvmlSystemGetProcessName, (unsigned pid, char *out, unsigned size), snprintf(out, size, pid % 2 ? "/usr/bin/python3" : "a \"b\", c\xff"))
CALL(NO_GPU, nvmlDeviceGetCount_v2, (unsigned *out), *out = gpu_count())
CALL((int)index, nvmlDeviceGetHandleByIndex_v2, (unsigned index, nvmlDevice_t *out), *out = HANDLE(index, -1))
const char *nvmlErrorString(nvmlReturn_t code) { return "Stand-in error"; }

/* Identity */
TEXT(UUID, "%s-%08x-AAAA-4BBB-8CCC-%012x", SLOT >= 0 ? "MIG" : setting(GPU, "garbled", 0) ? "\xff" : "GPU", GPU + 1, SLOT + 1)
TEXT(Name, "NVIDIA H100 80GB HBM3%s%s", SLOT < 0 ? "" : " MIG ", SLOT < 0 ? "" : instances[SLOT].profile)
TEXT(Serial, "16500000%05d", GPU)
TEXT(VbiosVersion, "96.00.A5.00.01")
VALUE(MinorNumber, unsigned, GPU)
GET(CudaComputeCapability, (int *major, int *minor), *major = 9; *minor = 0)
GET(InforomVersion, (nvmlInforomObject_t part, char *out, unsigned size), REFUSE_IF(part == NVML_INFOROM_POWER);
    snprintf(out, size, part == NVML_INFOROM_OEM ? "2.1" : "7.16"))
GET(PciInfo_v3, (nvmlPciInfo_t * out), *out = (nvmlPciInfo_t){.bus = 0x1a + GPU, .pciDeviceId = 0x233010de, .pciSubSystemId = 0x16c110de};
    snprintf(out->busId, sizeof out->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, out->bus, 0))
GET(PciInfoExt, (nvmlPciInfoExt_t * out), out->baseClass = 3; out->subClass = 2)
GET(PlatformInfo, (nvmlPlatformInfo_t * out), out->hostId = 1; out->moduleId = 200 + GPU % 8)

/* Modes */
VALUE(DisplayMode, nvmlEnableState_t, 1)
VALUE(DisplayActive, nvmlEnableState_t, 0)
VALUE(PersistenceMode, nvmlEnableState_t, 1)
VALUE(AccountingMode, nvmlEnableState_t, 0)
VALUE(AccountingBufferSize, unsigned, 4000)
VALUE(ComputeMode, nvmlComputeMode_t, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
GET(C2cModeInfoV, (nvmlC2cModeInfo_v1_t * out), out->isC2cEnabled = 0)
GET(GspFirmwareMode, (unsigned *on, unsigned *usual), *on = *usual = 1)
UNSUPPORTED(FanSpeed, (unsigned *out))
UNSUPPORTED(RetiredPagesPendingStatus, (nvmlEnableState_t * out))

/* Load, clocks and power */
VALUE(MaxPcieLinkGeneration, unsigned, 5)
VALUE(GpuMaxPcieLinkGeneration, unsigned, 5)
VALUE(CurrPcieLinkGeneration, unsigned, 4)
VALUE(MaxPcieLinkWidth, unsigned, 16)
VALUE(CurrPcieLinkWidth, unsigned, 8)
VALUE(PerformanceState, nvmlPstates_t, NVML_PSTATE_2)
VALUE(SupportedClocksEventReasons, unsigned long long, 0x1ff)
VALUE(SupportedClocksThrottleReasons, unsigned long long, 0x1ff)
VALUE(CurrentClocksEventReasons, unsigned long long, 0x48 | 4 * wobble(2))
VALUE(CurrentClocksThrottleReasons, unsigned long long, 0x48)
VALUE(PowerUsage, unsigned, 631955 - wobble(200000))
GET(ClockInfo, (nvmlClockType_t kind, unsigned *out), *out = (unsigned[]){1965, 1950, 2619, 1545}[kind] - (kind == NVML_CLOCK_MEM ? 0 : 15 * wobble(20)))
GET(MaxClockInfo, (nvmlClockType_t kind, unsigned *out), *out = (unsigned[]){1980, 1980, 2619, 1545}[kind])
GET(Temperature, (nvmlTemperatureSensors_t sensor, unsigned *out), *out = setting(GPU, "temperature", 59 + GPU % 8) + wobble(8))
CALL(GPU, nvmlDeviceValidateInforom, (nvmlDevice_t d), )
GET(UnrepairableMemoryFlag_v1, (nvmlUnrepairableMemoryStatus_v1_t * out), out->bUnrepairableMemory = setting(GPU, "unrepairable", 0))
GET(MarginTemperature, (nvmlMarginTemperature_t * out), out->marginTemperature = -3 + (int)wobble(20))
GET(UtilizationRates, (nvmlUtilization_t * out), REFUSE_IF(IN_MIG_MODE); out->gpu = 87 + wobble(14); out->memory = 7 + wobble(60))
ENGINE(Encoder) ENGINE(Decoder) ENGINE(Jpg) ENGINE(Ofa)
GET(EncoderStats, (unsigned *sessions, unsigned *fps, unsigned *latency), *sessions = 2; *fps = 107; *latency = 4191)
GET(PcieThroughput, (nvmlPcieUtilCounter_t way, unsigned *out), usleep(20000); *out = way == NVML_PCIE_UTIL_TX_BYTES ? 350 : 900)

/* Memory and its errors */
GET(MemoryInfo_v2, (nvmlMemory_v2_t * out),
    if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    out->total = (SLOT < 0 ? 81559 : instances[SLOT].mib) * MIB; out->reserved = SLOT < 0 ? 478 * MIB + 5000 : 0;
    out->used = SLOT < 0 ? (19817 + wobble(30000)) * MIB + 5000 : 22 * MIB; out->free = out->total - out->reserved - out->used)
GET(MemoryInfo, (nvmlMemory_t * out), *out = (nvmlMemory_t){.total = 81559 * MIB, .used = 20296 * MIB, .free = 61263 * MIB})
GET(ConfComputeProtectedMemoryUsage, (nvmlMemory_t * out), memset(out, 0, sizeof *out))
GET(MemoryErrorCounter, (nvmlMemoryErrorType_t kind, nvmlEccCounterType_t period, nvmlMemoryLocation_t place, unsigned long long *out),
    REFUSE_IF(place != NVML_MEMORY_LOCATION_SRAM); *out = 1 + 2 * kind + period)
GET(SramEccErrorStatus, (nvmlEccSramErrorStatus_t * out), out->volatileUncParity = 3; out->aggregateUncParity = 4;
    out->aggregateUncBucketSm = 4; out->bThresholdExceeded = 1)
GET(RowRemapperHistogram, (nvmlRowRemapperHistogramValues_t * out), *out = (nvmlRowRemapperHistogramValues_t){.max = 2557, .high = 2, .partial = 1})
GET(RemappedRows, (unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed), REFUSE_IF(IN_MIG_MODE);
    *corrected = 1; *uncorrected = 2; *pending = 1; *failed = 0)

GET(GpuFabricInfoV, (nvmlGpuFabricInfoV_t * out),
    int v3 = out->version == nvmlGpuFabricInfo_v3;
    if (v3 && setting(GPU, "fabric_version", 3) < 3) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    out->state = setting(GPU, "fabric_state", NVML_GPU_FABRIC_STATE_COMPLETED); out->status = setting(GPU, "fabric_status", 0);
    out->cliqueId = 7; out->healthMask = setting(GPU, "fabric_mask", 0x1aa);
    if (v3) out->healthSummary = setting(GPU, "fabric_summary", NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY))

static nvmlReturn_t fill(nvmlDevice_t d, nvmlFieldValue_t *field) {
#define FIELD(id, type, member, number) \
    case NVML_FI_DEV_##id: field->valueType = NVML_VALUE_TYPE_##type; field->value.member = (number); return NVML_SUCCESS;
#define SMALL(id, number) FIELD(id, UNSIGNED_INT, uiVal, number)
#define LARGE(id, number) FIELD(id, UNSIGNED_LONG_LONG, ullVal, number)
    field->value.ullVal = 0xdeadbeef00000000; /* a narrow value leaves the rest of the union as it was */
    if (field->scopeId < LINKS) switch (field->fieldId) {
        SMALL(NVLINK_GET_STATE, field->scopeId == 5 ? setting(GPU, "link5", 1) : 1)
        LARGE(NVLINK_ERROR_DL_REPLAY, field->scopeId) LARGE(NVLINK_ERROR_DL_RECOVERY, 0) LARGE(NVLINK_ERROR_DL_CRC, setting(GPU, "crc", 0))
    }
    REFUSE_IF(field->scopeId);
    if (field->fieldId == NVML_FI_DEV_MEMORY_TEMP && setting(GPU, "no_memory_sensor", 0)) return NVML_ERROR_UNKNOWN;
    if (!IN_MIG_MODE) switch (field->fieldId) {
        SMALL(REMAPPED_COR, 1) SMALL(REMAPPED_UNC, 2) SMALL(REMAPPED_PENDING, 1) SMALL(REMAPPED_FAILURE, 0)
    }
    /* Before 580.82 the three newest slowdown counters had other ids, or none, and power smoothing had theirs. */
    unsigned id = field->fieldId;
    if (BRANCH < 580 || (BRANCH == 580 && RELEASE < 82)) {
        if (id > (BRANCH < 575 ? 268 : 273)) return NVML_ERROR_INVALID_ARGUMENT;
        if (BRANCH >= 575 && id >= 251 && id <= 253) id += 18;
        else if (id >= 251) id = NVML_FI_DEV_ECC_CURRENT; /* some setting, whose value is 1 */
    }
    switch (id) {
        SMALL(GET_GPU_RECOVERY_ACTION, setting(GPU, "recovery", 0))
        SMALL(ECC_CURRENT, 1) SMALL(ECC_PENDING, 1)
        LARGE(ECC_SBE_VOL_DEV, 10 + setting(GPU, "corrected", 0)) LARGE(ECC_SBE_AGG_DEV, 20) LARGE(ECC_DBE_VOL_DEV, 30) LARGE(ECC_DBE_AGG_DEV, 40)
        LARGE(ECC_SBE_VOL_TOTAL, 11 + setting(GPU, "corrected", 0)) LARGE(ECC_SBE_AGG_TOTAL, 22) LARGE(ECC_DBE_VOL_TOTAL, 33) LARGE(ECC_DBE_AGG_TOTAL, 44)
        FIELD(MEMORY_TEMP, SIGNED_INT, siVal, 54 + wobble(8))
        SMALL(POWER_AVERAGE, 631955 - wobble(200000)) SMALL(POWER_INSTANT, 625680 - wobble(200000))
        SMALL(POWER_REQUESTED_LIMIT, 690000)
        SMALL(POWER_CURRENT_LIMIT, 680000) SMALL(POWER_DEFAULT_LIMIT, 700000) SMALL(POWER_MIN_LIMIT, 200000)
        SMALL(POWER_MAX_LIMIT, 710000) FIELD(EDPP_MULTIPLIER, DOUBLE, dVal, 100)
        LARGE(CLOCKS_EVENT_REASON_SW_POWER_CAP, 5459682741999 + (moving ? now() * 3e8 : 0)) LARGE(CLOCKS_EVENT_REASON_SYNC_BOOST, 0)
        LARGE(CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, 0) LARGE(CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, 2500000000)
        LARGE(CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, 0)
        LARGE(TOTAL_ENERGY_CONSUMPTION, now() * 631955) SMALL(PCIE_REPLAY_COUNTER, 6) SMALL(NVLINK_LINK_COUNT, LINKS)
    }
    return NVML_ERROR_NOT_SUPPORTED;
}
GET(FieldValues, (int count, nvmlFieldValue_t *fields), take_time(count);
    for (int i = 0; i < count; i++) fields[i].nvmlReturn = fill(d, fields + i))

/* MIG and processes */
GET(MigMode, (unsigned *current, unsigned *pending), *current = *pending = IN_MIG_MODE != 0)
VALUE(MaxMigDeviceCount, unsigned, 7)
GET(MigDeviceHandleByIndex, (unsigned slot, nvmlDevice_t *out), if (slot >= IN_MIG_MODE) return NVML_ERROR_NOT_FOUND; *out = HANDLE(GPU, slot))
VALUE(GpuInstanceId, unsigned, instances[SLOT].gi)
VALUE(ComputeInstanceId, unsigned, instances[SLOT].ci)
GET(ComputeRunningProcesses_v3, (unsigned *count, nvmlProcessInfo_t *out),
    unsigned room = *count; *count = setting(GPU, "processes", 0);
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) out[i] = (nvmlProcessInfo_t){
        setting(GPU, "first_pid", 5101) + i, i ? NVML_VALUE_NOT_AVAILABLE : 1024 * MIB, IN_MIG_MODE ? 9 : -1, IN_MIG_MODE ? 0 : -1})

/* GPM. A sample holds when it was taken, and a metric is worth its own id. */
CALL(NO_GPU, nvmlGpmSampleAlloc, (nvmlGpmSample_t * out), *out = calloc(1, sizeof(double)))
CALL(NO_GPU, nvmlGpmSampleFree, (nvmlGpmSample_t sample), free(sample))
CALL(GPU, nvmlGpmSampleGet, (nvmlDevice_t d, nvmlGpmSample_t sample), *(double *)sample = now())
CALL(GPU, nvmlGpmMigSampleGet, (nvmlDevice_t d, unsigned instance, nvmlGpmSample_t sample), *(double *)sample = now())
CALL(NO_GPU, nvmlGpmMetricsGet, (nvmlGpmMetricsGet_t * query),
    double first = *(double *)query->sample1, second = *(double *)query->sample2;
    if (query->version != NVML_GPM_METRICS_GET_VERSION || !first || second - first <= 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < query->numMetrics; i++) {
        query->metrics[i].value = query->metrics[i].metricId + wobble(40000000) / 1000003.0;
        query->metrics[i].nvmlReturn = query->metrics[i].metricId == setting(NO_GPU, "gpm_without", 0) ? NVML_ERROR_NOT_SUPPORTED : 0;
    })

/* Events. `set GPU xids N` delivers Xid 79 until this process has had N for that GPU. */
static volatile int registered[256];
CALL(NO_GPU, nvmlEventSetCreate, (nvmlEventSet_t * out), *out = (nvmlEventSet_t)1)
CALL(GPU, nvmlDeviceRegisterEvents, (nvmlDevice_t d, unsigned long long kinds, nvmlEventSet_t set), registered[GPU] = kinds)
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    static int delivered[256];
    for (double end = now() + milliseconds / 1e3; now() < end; usleep(getenv("STANDIN_SCRIPT") ? 50000 : milliseconds * 1000))
        for (int gpu = 0; gpu < 256; gpu++)
            if (registered[gpu] & nvmlEventTypeXidCriticalError && delivered[gpu] < setting(gpu, "xids", 0)) {
                delivered[gpu]++;
                *event = (nvmlEventData_t){HANDLE(gpu, -1), nvmlEventTypeXidCriticalError, 79, -1, -1};
                return NVML_SUCCESS;
            }
    return NVML_ERROR_TIMEOUT;
}
