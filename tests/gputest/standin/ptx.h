/* An interpreter for the part of PTX that our kernels use. It refuses every other instruction. */
#include <stddef.h>
#include <stdint.h>

typedef struct Kernel Kernel;

typedef struct {
    unsigned blocks, threads, sms, first_block;
    void **arguments;
    int (*load)(uint64_t address, int size, uint64_t *value); /* both return a CUresult */
    int (*store)(uint64_t address, int size, uint64_t value);
    int wrong_sm;          /* on this SM, or on all if -2, one product of the launch comes out too large by 1 */
    uint64_t instructions; /* counts those that a warp has issued */
} Launch;

/* Returns the module's first kernel, or NULL with the reason in `error`. */
Kernel *ptx_parse(const char *text, int *target, char *error, size_t size);
Kernel *ptx_find(Kernel *first, const char *name);
const char *ptx_name(const Kernel *kernel);
int ptx_run(const Kernel *kernel, Launch *launch);
