/* A CUDA driver with one device, which aborts on any call that the driver API's documentation forbids.
 * It cannot run code: every launch copies its first argument to its second, as the tests' kernel does.
 *
 * MOCK_VERSION, MOCK_CAPABILITY: what it reports, such as 12040 and 90.
 * MOCK_BYTES: how many bytes a launch copies.
 * MOCK_FAIL=NAME:STATUS:N: the Nth call of that function in a process, and all later ones, return STATUS.
 * MOCK_ONCE: only the Nth does.
 * MOCK_LOG: a file that gets a line for each module, and at exit one with the handles still alive.
 * MOCK_TRACE: the same file also gets a line for each launch, replay and wait. */
#define _GNU_SOURCE
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long Address;
typedef struct { char *image; size_t bytes; } Module;
typedef struct { double at; int is_recorded, is_complete; } Event;
/* It copies from `from`, or else repeats the bytes of `word`. */
typedef struct { void *to, *from; size_t bytes; unsigned word; } Command;
typedef struct { int count; Command commands[256]; } Graph;

enum { DEVICE = 5, INVALID_VALUE = 1, NOT_FOUND = 500, MOST_ALLOCATIONS = 256 };

static struct { char *start; size_t bytes; } allocations[MOST_ALLOCATIONS];
static int is_initialised, retentions, handles;
static pid_t process;
static __thread void *contexts[8];
static __thread int depth;
static __thread Graph *capture;
static int allowed_shared_bytes;
static double clock_ms;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static void note(const char *what, int number) {
    FILE *log = getenv("MOCK_LOG") ? fopen(getenv("MOCK_LOG"), "a") : NULL;
    if (log) fprintf(log, "%s %d\n", what, number), fclose(log);
}

__attribute__((destructor)) static void count_leaks(void) {
    if (is_initialised) note("alive", retentions + handles + depth);
}

static void trace(const char *what, int number) {
    if (getenv("MOCK_TRACE")) note(what, number);
}

/* The streams that it makes are one to its tests, and a small number stands for a stream of another library. */
static int stream_number(void *stream) { return (size_t)stream < 1000 ? (size_t)stream : -1; }

static void issue(Command command) {
    if (capture) assert(capture->count < 256), capture->commands[capture->count++] = command;
    else if (command.from) memcpy(command.to, command.from, command.bytes);
    else for (size_t at = 0; at < command.bytes; at++) ((char *)command.to)[at] = command.word >> at % 4 * 8;
}

static int failure(const char *function) {
    static int calls;
    char name[64];
    int status, first;
    if (!getenv("MOCK_FAIL") || sscanf(getenv("MOCK_FAIL"), "%63[^:]:%d:%d", name, &status, &first) != 3) return 0;
    return strcmp(name, function) == 0 && ++calls >= first && (calls == first || !getenv("MOCK_ONCE")) ? status : 0;
}

#define ENTER(precondition) assert((precondition) && (!process || process == getpid())); { int status = failure(__func__); if (status) return status; }
#define IN_CONTEXT (retentions > 0 && depth > 0 && contexts[depth - 1] == &retentions)

/* The bytes from an address to the end of its allocation. */
static size_t room(Address address) {
    for (int slot = 0; slot < MOST_ALLOCATIONS; slot++) {
        size_t offset = address - (Address)allocations[slot].start;
        if (offset < allocations[slot].bytes) return allocations[slot].bytes - offset;
    }
    abort();
}

int cuInit(unsigned flags) { ENTER(flags == 0) is_initialised = 1, process = getpid(); return 0; }
int cuDriverGetVersion(int *version) { *version = setting("MOCK_VERSION", 12040); return 0; }
int cuGetErrorName(int status, const char **name) { *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "ERROR"; return 0; }
int cuGetErrorString(int status, const char **text) { (void)status; *text = "as the test asked"; return 0; }
int cuDeviceGetCount(int *count) { ENTER(is_initialised) *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { ENTER(is_initialised && ordinal == 0) *device = DEVICE; return 0; }
int cuDeviceGetName(char *name, int length, int device) { ENTER(device == DEVICE) snprintf(name, length, "Mock"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { ENTER(device == DEVICE) *bytes = 64 << 20; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ENTER(device == DEVICE)
    switch (attribute) {
        case 1: case 2: *value = 1024; return 0;
        case 8: *value = 48 << 10; return 0;
        case 10: *value = 32; return 0;
        case 12: *value = 64 << 10; return 0;
        case 16: *value = 7; return 0;
        case 97: *value = 227 << 10; return 0;
        case 75: *value = setting("MOCK_CAPABILITY", 90) / 10; return 0;
        case 76: *value = setting("MOCK_CAPABILITY", 90) % 10; return 0;
        default: return INVALID_VALUE;
    }
}

int cuDevicePrimaryCtxRetain(void **context, int device) { ENTER(device == DEVICE) retentions++; *context = &retentions; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { ENTER(device == DEVICE && (retentions > 1 || (retentions == 1 && handles == 0))) retentions--; return 0; }
int cuCtxPushCurrent_v2(void *context) { ENTER(retentions > 0 && depth < 8) contexts[depth++] = context; return 0; }
int cuCtxPopCurrent_v2(void **context) { ENTER(depth > 0) *context = contexts[--depth]; return 0; }
int cuCtxGetCurrent(void **context) { *context = depth ? contexts[depth - 1] : NULL; return 0; }
int cuCtxGetDevice(int *device) { ENTER(IN_CONTEXT) *device = DEVICE; return 0; }

int cuStreamCreate(void **stream, unsigned flags) { ENTER(IN_CONTEXT && flags == 1) *stream = malloc(1); handles++; return 0; }
int cuStreamDestroy_v2(void *stream) { ENTER(IN_CONTEXT) free(stream); handles--; return 0; }
int cuStreamSynchronize(void *stream) { ENTER(IN_CONTEXT && !capture) trace("wait", stream_number(stream)); return 0; }
int cuStreamWaitEvent(void *stream, Event *event, unsigned flags) { ENTER(IN_CONTEXT && event->is_recorded && !flags) trace("follow", stream_number(stream)); return 0; }

int cuStreamBeginCapture_v2(void *stream, int mode) { ENTER(IN_CONTEXT && !capture && stream_number(stream) < 0 && mode == 1) capture = calloc(1, sizeof *capture); handles++; return 0; }
int cuStreamEndCapture(void *stream, Graph **graph) { ENTER(stream && capture) *graph = capture; capture = NULL; return 0; }
int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, Address flags) { ENTER(IN_CONTEXT && !flags) *(*executable = malloc(sizeof *graph)) = *graph; handles++; return 0; }
int cuGraphDestroy(Graph *graph) { free(graph); handles--; return 0; }
int cuGraphExecDestroy(Graph *graph) { ENTER(IN_CONTEXT) return cuGraphDestroy(graph); }

int cuGraphLaunch(Graph *graph, void *stream) {
    ENTER(IN_CONTEXT && stream)
    for (int at = 0; at < graph->count; at++) assert(room((Address)graph->commands[at].to)), issue(graph->commands[at]);
    trace("replay", graph->count);
    return 0;
}

int cuPointerGetAttribute(int *ordinal, int attribute, Address address) {
    ENTER(is_initialised && attribute == 9)
    for (int slot = 0; slot < MOST_ALLOCATIONS; slot++)
        if (address - (Address)allocations[slot].start < allocations[slot].bytes) return *ordinal = 0;
    return INVALID_VALUE;
}

int cuMemAlloc_v2(Address *address, size_t bytes) {
    ENTER(IN_CONTEXT && bytes > 0)
    int slot = 0;
    while (allocations[slot].start) assert(++slot < MOST_ALLOCATIONS);
    allocations[slot].start = memset(aligned_alloc(256, (bytes + 255) / 256 * 256), 0xcd, bytes);
    allocations[slot].bytes = bytes;
    *address = (Address)allocations[slot].start;
    handles++;
    return 0;
}

int cuMemFree_v2(Address address) {
    ENTER(IN_CONTEXT)
    int slot = 0;
    while ((Address)allocations[slot].start != address) assert(++slot < MOST_ALLOCATIONS);
    free(allocations[slot].start);
    memset(&allocations[slot], 0, sizeof allocations[slot]);
    handles--;
    return 0;
}

int cuMemAllocAsync(Address *address, size_t bytes, void *stream) { (void)stream; return cuMemAlloc_v2(address, bytes); }
int cuMemFreeAsync(Address address, void *stream) { (void)stream; return cuMemFree_v2(address); }

#define ON_STREAM(precondition) ENTER(IN_CONTEXT && (precondition)) (void)stream;
int cuMemcpyHtoDAsync_v2(Address to, void *from, size_t bytes, void *stream) { ON_STREAM(!capture && bytes <= room(to)) memcpy((void *)to, from, bytes); return 0; }
int cuMemcpyDtoHAsync_v2(void *to, Address from, size_t bytes, void *stream) { ON_STREAM(!capture && bytes <= room(from)) memcpy(to, (void *)from, bytes); return 0; }
int cuMemsetD8Async(Address to, unsigned char byte, size_t bytes, void *stream) { ON_STREAM(bytes <= room(to)) issue((Command){(void *)to, NULL, bytes, byte * 0x1010101u}); return 0; }
int cuMemsetD32Async(Address to, unsigned word, size_t count, void *stream) { ON_STREAM(to % 4 == 0 && 4 * count <= room(to)) issue((Command){(void *)to, NULL, 4 * count, word}); return 0; }

int cuModuleLoadData(Module **module, const char *image) {
    ENTER(IN_CONTEXT)
    size_t bytes;
    if (memcmp(image, "\177ELF", 4) == 0) {
        /* The section headers, whose offset is at byte 40, follow the names of the symbols. */
        memcpy(&bytes, image + 40, sizeof bytes);
        note("cubin", 0);
    } else {
        bytes = strlen(image);
        note("ptx", atoi(strstr(image, ".target sm_") + strlen(".target sm_")));
    }
    *module = malloc(sizeof **module);
    **module = (Module){memcpy(malloc(bytes), image, bytes), bytes};
    handles++;
    return 0;
}

int cuModuleGetFunction(void **function, Module *module, const char *name) {
    ENTER(IN_CONTEXT)
    *function = memmem(module->image, module->bytes, name, strlen(name));
    return *function ? 0 : NOT_FOUND;
}

int cuLibraryLoadData(Module **library, const char *image) { return cuModuleLoadData(library, image); }
int cuLibraryGetKernel(void **kernel, Module *library, const char *name) { return cuModuleGetFunction(kernel, library, name); }
int cuKernelGetFunction(void **function, void *kernel) { ENTER(IN_CONTEXT) *function = kernel; return 0; }
int cuFuncSetAttribute(void *function, int attribute, int value) { ENTER(IN_CONTEXT && function && attribute == 8 && value <= 227 << 10) allowed_shared_bytes = value; return 0; }

int cuModuleUnload(Module *module) { ENTER(IN_CONTEXT) free(module->image); free(module); handles--; return 0; }

int cuLaunchKernel(void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, void *stream, Address **parameters, void **extra) {
    ENTER(IN_CONTEXT && function && blocks > 0 && threads > 0 && threads <= 1024 && (int)shared_bytes <= allowed_shared_bytes && !extra)
    assert(blocks_y * blocks_z * threads_y * threads_z == 1);
    /* The input and the output. */
    for (int number = 0; number < 2; number++) assert(*parameters[number] % 16 == 0 && room(*parameters[number]) > 0);
    size_t bytes = setting("MOCK_BYTES", 0);
    assert(bytes <= room(*parameters[0]) && bytes <= room(*parameters[1]));
    issue((Command){(void *)*parameters[1], (void *)*parameters[0], bytes, 0});
    if (!capture) trace("launch", stream_number(stream));
    clock_ms += 0.25;
    return 0;
}

int cuEventCreate(Event **event, unsigned flags) { ENTER(IN_CONTEXT && (flags == 0 || flags == 2)) *event = calloc(1, sizeof **event); handles++; return 0; }
int cuEventRecord(Event *event, void *stream) { ON_STREAM(!capture) *event = (Event){clock_ms, 1, 0}; return 0; }
int cuEventSynchronize(Event *event) { ENTER(IN_CONTEXT && event->is_recorded) event->is_complete = 1; trace("wait", -1); return 0; }
int cuEventElapsedTime(float *ms, Event *start, Event *end) { ENTER(start->is_recorded && end->is_complete) *ms = end->at - start->at; return 0; }
int cuEventDestroy_v2(Event *event) { ENTER(IN_CONTEXT) free(event); handles--; return 0; }
