/* The threads of a warp run in step. Where they diverge, those that are furthest behind go first.
 * Registers start as garbage, and an access must be aligned, as on a GPU. */
#define _GNU_SOURCE
#include "ptx.h"

#include <cuda.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WARP = 32, MOST = 128, LONGEST = 64, OPERANDS = 12 };
enum { TID, NTID, CTAID, NCTAID, SMID };

/* Each instruction: its spelling, the bits of its result, and that result from the sources a, b and c. */
#define ARITHMETIC(X) \
    X(MOV32, "mov.u32", 32, a) \
    X(MOV64, "mov.u64", 64, a) \
    X(MOVF, "mov.f32", 32, a) \
    X(MOVD, "mov.f64", 64, a) \
    X(PACK, "mov.b32", 32, a | b << 16) \
    X(CVTA, "cvta.to.global.u64", 64, a) \
    X(WIDEN, "cvt.u64.u32", 64, (uint32_t)a) \
    X(TO_FLOAT, "cvt.rn.f32.u32", 32, of_float((uint32_t)a)) \
    X(TO_DOUBLE, "cvt.rn.f64.u32", 64, of_double((uint32_t)a)) \
    X(TO_HALF, "cvt.rn.f16.f32", 16, of_half(as_float(a))) \
    X(FLOAT_TO_DOUBLE, "cvt.f64.f32", 64, of_double(as_float(a))) \
    X(ADD32, "add.u32", 32, a + b) \
    X(ADD64, "add.u64", 64, a + b) \
    X(SUB32, "sub.u32", 32, a - b) \
    X(MUL32, "mul.lo.u32", 32, a * b) \
    X(MUL64, "mul.lo.u64", 64, a * b) \
    X(MUL_WIDE, "mul.wide.u32", 64, a * b) \
    X(MAD32, "mad.lo.u32", 32, a * b + c) \
    X(MAD64, "mad.lo.u64", 64, a * b + c) \
    X(MAD_WIDE, "mad.wide.u32", 64, a * b + c) \
    X(MIN64, "min.u64", 64, a < b ? a : b) \
    X(SHL64, "shl.b64", 64, a << b) \
    X(SHR32, "shr.u32", 32, a >> b) \
    X(SHR64, "shr.u64", 64, a >> b) \
    X(XOR64, "xor.b64", 64, a ^ b) \
    X(OR64, "or.b64", 64, a | b) \
    X(GE64, "setp.ge.u64", 1, a >= b) \
    X(NE32, "setp.ne.u32", 1, a != b) \
    X(NE64, "setp.ne.u64", 1, a != b) \
    X(ADDF, "add.rn.f32", 32, of_float(as_float(a) + as_float(b))) \
    X(ADDD, "add.rn.f64", 64, of_double(as_double(a) + as_double(b))) \
    X(SUBF, "sub.rn.f32", 32, of_float(as_float(a) - as_float(b))) \
    X(SUBD, "sub.rn.f64", 64, of_double(as_double(a) - as_double(b))) \
    X(FMAF, "fma.rn.f32", 32, of_float(fmaf(as_float(a), as_float(b), as_float(c)) + slip(warp))) \
    X(FMAD, "fma.rn.f64", 64, of_double(fma(as_double(a), as_double(b), as_double(c)) + slip(warp)))
#define OTHERS(X) \
    X(PARAM32, "ld.param.u32", 32, ) \
    X(PARAM64, "ld.param.u64", 64, ) \
    X(LOAD, "ld.volatile.global.u64", 64, ) \
    X(STORE, "st.volatile.global.u64", 64, ) \
    X(STORE32, "st.global.u32", 32, ) \
    X(STORED, "st.global.f64", 64, ) \
    X(RED_ADD, "red.global.add.u64", 64, ) \
    X(RED_MIN, "red.global.min.u64", 64, ) \
    X(RED_OR, "red.global.or.b64", 64, ) \
    X(MMA, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", 32, ) \
    X(BRA, "bra", 0, ) \
    X(RET, "ret", 0, )

#define CODE(code, spelling, bits, result) code,
#define ENTRY(code, spelling, bits, result) {spelling, bits},
enum { ARITHMETIC(CODE) OTHERS(CODE) CODES };
static const struct { const char *spelling; int bits; } TABLE[] = {ARITHMETIC(ENTRY) OTHERS(ENTRY)};

/* Registers, constants, parameters and labels are all symbols, and an operand is the number of one. */
typedef struct { char name[LONGEST]; int is_constant; uint64_t value; } Symbol;
typedef struct { int code, guard, operands[OPERANDS]; uint64_t offset; } Instruction;
struct Kernel {
    char name[LONGEST];
    Symbol symbols[MOST];
    Instruction code[MOST];
    int symbol_count, length, parameters;
    Kernel *next;
};
typedef struct { uint64_t values[MOST][WARP]; int place[WARP], slips; } Warp;

static float as_float(uint64_t bits) { union { uint32_t u; float f; } v = {bits}; return v.f; }
static double as_double(uint64_t bits) { union { uint64_t u; double f; } v = {bits}; return v.f; }
static uint64_t of_float(float f) { union { float f; uint32_t u; } v = {f}; return v.u; }
static uint64_t of_double(double f) { union { double f; uint64_t u; } v = {f}; return v.u; }
static int slip(Warp *warp) { return warp->slips ? warp->slips--, 1 : 0; }

/* These two are right for zero and for normal numbers. */
static uint64_t of_half(float f) {
    uint32_t bits = of_float(f), size = bits & 0x7fffffff;
    return (bits >> 16 & 0x8000) | (size ? (size + 0xfff + (size >> 13 & 1) - (112u << 23)) >> 13 : 0);
}
static float as_half(uint64_t bits) {
    uint32_t size = bits & 0x7fff;
    return as_float((bits & 0x8000) << 16 | (size ? (size << 13) + (112u << 23) : 0));
}

static int symbol(Kernel *kernel, const char *name) {
    for (int i = 0; i < kernel->symbol_count; i++)
        if (!strcmp(kernel->symbols[i].name, name)) return i;
    if (kernel->symbol_count == MOST) abort();
    snprintf(kernel->symbols[kernel->symbol_count].name, LONGEST, "%s", name);
    return kernel->symbol_count++;
}

static int constant(Kernel *kernel, const char *name, uint64_t value) {
    int number = symbol(kernel, name);
    kernel->symbols[number].is_constant = 1;
    kernel->symbols[number].value = value;
    return number;
}

static int operand(Kernel *kernel, const char *word, int bits) {
    char name[LONGEST];
    if (*word < '0' || *word > '9') return symbol(kernel, word);
    snprintf(name, sizeof name, "%d:%.40s", bits, word);
    if (!strchr(word, '.')) return constant(kernel, name, strtoull(word, NULL, 0));
    return constant(kernel, name, bits == 64 ? of_double(atof(word)) : of_float(atof(word)));
}

static int parse_instruction(Kernel *kernel, char **words, int count) {
    if (kernel->length == MOST) return 0;
    Instruction *made = &kernel->code[kernel->length++];
    made->guard = -1;
    if (**words == '@') made->guard = symbol(kernel, *words++ + 1), count--;
    while (made->code < CODES && strcmp(TABLE[made->code].spelling, *words)) made->code++;
    if (made->code == CODES) return 0;
    for (int i = 1; i < count; i++) {
        char *plus = strchr(words[i], '+');
        if (plus) *plus = 0, made->offset = strtoull(plus + 1, NULL, 0);
        made->operands[i - 1] = operand(kernel, words[i], TABLE[made->code].bits);
    }
    return 1;
}

Kernel *ptx_parse(const char *text, int *target, char *error, size_t size) {
    static const char *special[] = {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%smid"};
    Kernel *kernel = NULL;
    char *rest = strdup(text), *line;
    for (int number = 1; (line = strsep(&rest, "\n")); number++) {
        char *words[OPERANDS + 1], *word, *comment = strstr(line, "//");
        int count = 0;
        if (comment) *comment = 0;
        while ((word = strsep(&line, " ,;[]{}()")) && count <= OPERANDS)
            if (*word) words[count++] = word;
        if (!count || !strcmp(*words, ".reg") || !strcmp(*words, ".version") || !strcmp(*words, ".address_size"))
            continue;
        if (!strcmp(*words, ".target")) {
            *target = atoi(words[1] + strlen("sm_"));
        } else if (!strcmp(*words, ".visible")) {
            Kernel *made = calloc(1, sizeof *made);
            made->next = kernel, kernel = made;
            snprintf(kernel->name, LONGEST, "%s", words[2]);
            for (int i = TID; i <= SMID; i++) symbol(kernel, special[i]);
        } else if (kernel && !strcmp(*words, ".param")) {
            constant(kernel, words[2], kernel->parameters++);
        } else if (kernel && strchr(*words, ':')) {
            constant(kernel, strsep(words, ":"), kernel->length);
        } else if (!kernel || !parse_instruction(kernel, words, count)) {
            snprintf(error, size, "line %d: the stand-in does not know %s", number, *words);
            return NULL;
        }
    }
    return kernel;
}

Kernel *ptx_find(Kernel *kernel, const char *name) {
    while (kernel && strcmp(kernel->name, name)) kernel = kernel->next;
    return kernel;
}

const char *ptx_name(const Kernel *kernel) { return kernel->name; }

/* D = A x B + C, with the fragments laid out as the PTX ISA gives them for m16n8k8. */
static void multiply(Warp *warp, const int *operands) {
    float a[16][8], b[8][8];
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 2; i++) {
            int group = lane / 4, pair = lane % 4 * 2 + i;
            a[group][pair] = as_half(warp->values[operands[4]][lane] >> 16 * i);
            a[group + 8][pair] = as_half(warp->values[operands[5]][lane] >> 16 * i);
            b[pair][group] = as_half(warp->values[operands[6]][lane] >> 16 * i);
        }
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
            float sum = as_float(warp->values[operands[7 + i]][lane]) + slip(warp);
            for (int k = 0; k < 8; k++) sum += a[row][k] * b[k][column];
            warp->values[operands[i]][lane] = of_float(sum);
        }
}

static int execute(const Instruction *now, Warp *warp, int lane, Launch *launch) {
    uint64_t *d = &warp->values[now->operands[0]][lane], old;
    uint64_t a = warp->values[now->operands[1]][lane], b = warp->values[now->operands[2]][lane];
    uint64_t c = warp->values[now->operands[3]][lane];
    int error;
    switch (now->code) {
#define CASE(code, spelling, bits, result) case code: *d = (uint64_t)(result) & (~0ull >> (64 - bits)); return 0;
        ARITHMETIC(CASE)
    case PARAM32: *d = *(uint32_t *)launch->arguments[a]; return 0;
    case PARAM64: *d = *(uint64_t *)launch->arguments[a]; return 0;
    case LOAD: return launch->load(a + now->offset, 8, d);
    case STORE: case STORE32: case STORED: return launch->store(*d + now->offset, TABLE[now->code].bits / 8, a);
    case RED_ADD: case RED_MIN: case RED_OR:
        if ((error = launch->load(*d + now->offset, 8, &old))) return error;
        a = now->code == RED_ADD ? old + a : now->code == RED_OR ? old | a : old < a ? old : a;
        return launch->store(*d + now->offset, 8, a);
    case BRA: warp->place[lane] = *d; return 0;
    default: warp->place[lane] = MOST; return 0;
    }
}

static int run_warp(const Kernel *kernel, Warp *warp, Launch *launch) {
    for (int place = 0, next; place < kernel->length; place = next) {
        const Instruction *now = &kernel->code[place];
        int active = 0, error;
        next = MOST;
        for (int lane = 0; lane < WARP; lane++) {
            if (warp->place[lane] == place) {
                warp->place[lane]++;
                if (now->guard < 0 || warp->values[now->guard][lane]) {
                    active++;
                    if (now->code != MMA && (error = execute(now, warp, lane, launch))) return error;
                }
            }
            if (warp->place[lane] < next) next = warp->place[lane];
        }
        if (now->code == MMA && active < WARP) return CUDA_ERROR_ILLEGAL_INSTRUCTION;
        if (now->code == MMA) multiply(warp, now->operands);
        launch->instructions++;
    }
    return 0;
}

int ptx_run(const Kernel *kernel, Launch *launch) {
    static Warp warp;
    int has_slipped = 0;
    for (unsigned block = launch->first_block; block < launch->blocks; block++)
        for (unsigned first = 0; first < launch->threads; first += WARP) {
            int sm = block % launch->sms, error;
            for (int lane = 0; lane < WARP; lane++) {
                uint64_t special[] = {first + lane, launch->threads, block, launch->blocks, sm};
                for (int i = 0; i < kernel->symbol_count; i++) {
                    const Symbol *each = &kernel->symbols[i];
                    warp.values[i][lane] = i <= SMID ? special[i] : each->is_constant ? each->value : 0xdeadbeef;
                }
                warp.place[lane] = first + lane < launch->threads ? 0 : MOST;
            }
            warp.slips = launch->wrong_sm == -2 ? 4 * WARP : sm == launch->wrong_sm && !has_slipped++;
            if ((error = run_warp(kernel, &warp, launch))) return error;
        }
    return 0;
}
