/* Launches the kernel that the tables before this text describe. It needs only the CUDA driver, which it opens itself. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

typedef unsigned long long daphne_address;

enum { DAPHNE_NO_MEMORY = -1, DAPHNE_NO_GPU = -2, DAPHNE_MISALIGNED = -3, DAPHNE_FAULT = -4 };
enum { CUDA_OUT_OF_MEMORY = 2, CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76, CUDA_MOST_SHARED_BYTES = 97, CUDA_DYNAMIC_SHARED_BYTES = 8 };

#define DAPHNE_FUNCTIONS(F)                                                                           \
    F(cuInit, unsigned)                                                                               \
    F(cuDeviceGet, int *, int)                                                                        \
    F(cuDeviceGetAttribute, int *, int, int)                                                          \
    F(cuDevicePrimaryCtxRetain, void **, int)                                                         \
    F(cuCtxGetCurrent, void **)                                                                       \
    F(cuCtxGetDevice, int *)                                                                          \
    F(cuCtxPushCurrent_v2, void *)                                                                    \
    F(cuCtxPopCurrent_v2, void **)                                                                    \
    F(cuLibraryLoadData, void **, const void *, void *, void *, unsigned, void *, void *, unsigned)   \
    F(cuLibraryGetKernel, void **, void *, const char *)                                              \
    F(cuKernelGetFunction, void **, void *)                                                           \
    F(cuFuncSetAttribute, void *, int, int)                                                           \
    F(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
    F(cuMemAllocAsync, daphne_address *, size_t, void *)                                              \
    F(cuMemFreeAsync, daphne_address, void *)                                                         \
    F(cuMemsetD8Async, daphne_address, unsigned char, size_t, void *)                                 \
    F(cuMemcpyHtoDAsync_v2, daphne_address, const void *, size_t, void *)                             \
    F(cuMemcpyDtoHAsync_v2, void *, daphne_address, size_t, void *)                                   \
    F(cuStreamSynchronize, void *)

#define DAPHNE_DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { DAPHNE_FUNCTIONS(DAPHNE_DECLARE) } cuda;

static pthread_once_t daphne_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t daphne_lock = PTHREAD_MUTEX_INITIALIZER;
/* The process that started the driver. A child of it must not use that. */
static pid_t daphne_process;
/* The first device's primary context, and the code as PTX and as a cubin. Each is made when it is first needed, and kept. */
static void *daphne_primary, *daphne_libraries[2];

static void daphne_start(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define DAPHNE_FIND(name, ...) && (*(void **)&cuda.name = dlsym(driver, #name))
    if (driver DAPHNE_FUNCTIONS(DAPHNE_FIND) && !cuda.cuInit(0)) daphne_process = getpid();
}

static int daphne_outcome(int status) { return !status ? 0 : status == CUDA_OUT_OF_MEMORY ? DAPHNE_NO_MEMORY : DAPHNE_FAULT; }

/* The code for the device of the current context. */
static int daphne_load(void **library) {
    int device, major, minor;
    if (cuda.cuCtxGetDevice(&device) || cuda.cuDeviceGetAttribute(&major, CUDA_CAPABILITY_MAJOR, device) ||
        cuda.cuDeviceGetAttribute(&minor, CUDA_CAPABILITY_MINOR, device) || 10 * major + minor < DAPHNE_CAPABILITY)
        return DAPHNE_NO_GPU;
    int most_shared;
    if (cuda.cuDeviceGetAttribute(&most_shared, CUDA_MOST_SHARED_BYTES, device)) return DAPHNE_NO_GPU;
    for (size_t at = 0; at < sizeof daphne_launches / sizeof *daphne_launches; at++)
        if (daphne_launches[at].shared_bytes > (unsigned)most_shared) return DAPHNE_NO_GPU;
    int has_cubin = major == DAPHNE_CAPABILITY / 10, status = 0;
    void **own = &daphne_libraries[has_cubin];
    pthread_mutex_lock(&daphne_lock);
    if (!*own && (status = cuda.cuLibraryLoadData(own, has_cubin ? daphne_cubin : daphne_ptx, 0, 0, 0, 0, 0, 0))) *own = 0;
    *library = *own;
    pthread_mutex_unlock(&daphne_lock);
    return status == CUDA_OUT_OF_MEMORY ? DAPHNE_NO_MEMORY : status ? DAPHNE_NO_GPU : 0;
}

/* `arguments` has the buffers, the scratch space, the status and the sizes. */
static int daphne_launch(void *library, daphne_address *arguments, void *stream) {
    void *parameters[DAPHNE_BUFFERS + 2 + DAPHNE_SIZES];
    for (int at = 0; at < DAPHNE_BUFFERS + 2 + DAPHNE_SIZES; at++) parameters[at] = &arguments[at];
    for (size_t at = 0; at < sizeof daphne_launches / sizeof *daphne_launches; at++) {
        unsigned blocks = daphne_launches[at].blocks, threads = daphne_launches[at].threads, shared = daphne_launches[at].shared_bytes;
        void *kernel, *function;
        int status = cuda.cuLibraryGetKernel(&kernel, library, daphne_launches[at].entry);
        if (!status) status = cuda.cuKernelGetFunction(&function, kernel);
        if (!status && shared) status = cuda.cuFuncSetAttribute(function, CUDA_DYNAMIC_SHARED_BYTES, shared);
        if (!status) status = cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, 0);
        if (status) return status;
    }
    return 0;
}

static int daphne_run(void *library, void **buffers, void *stream, int copies) {
    enum { SCRATCH = DAPHNE_BUFFERS, STATUS };
    daphne_address arguments[DAPHNE_BUFFERS + 2 + DAPHNE_SIZES] = {0};
    unsigned failed = -1u;
    int status = 0;
    for (int at = 0; at < DAPHNE_SIZES; at++) arguments[STATUS + 1 + at] = daphne_sizes[at];
    for (int at = 0; at < DAPHNE_BUFFERS && !status; at++) {
        if (!copies) arguments[at] = (daphne_address)buffers[at];
        else if (!(status = cuda.cuMemAllocAsync(&arguments[at], daphne_bytes[at], stream)) && (at < DAPHNE_INPUTS || !DAPHNE_WRITES_ALL_CELLS))
            status = cuda.cuMemcpyHtoDAsync_v2(arguments[at], buffers[at], daphne_bytes[at], stream);
    }
    if (!status && daphne_scratch_bytes) status = cuda.cuMemAllocAsync(&arguments[SCRATCH], daphne_scratch_bytes, stream);
    if (!status && DAPHNE_CAN_FAIL && !(status = cuda.cuMemAllocAsync(&arguments[STATUS], sizeof failed, stream)))
        status = cuda.cuMemsetD8Async(arguments[STATUS], 0xff, sizeof failed, stream);
    if (!status) status = daphne_launch(library, arguments, stream);
    if (!status && DAPHNE_CAN_FAIL) status = cuda.cuMemcpyDtoHAsync_v2(&failed, arguments[STATUS], sizeof failed, stream);
    for (int at = DAPHNE_INPUTS; at < DAPHNE_BUFFERS && copies && !status; at++)
        status = cuda.cuMemcpyDtoHAsync_v2(buffers[at], arguments[at], daphne_bytes[at], stream);
    for (int at = copies ? 0 : SCRATCH; at <= STATUS; at++)
        if (arguments[at]) cuda.cuMemFreeAsync(arguments[at], stream);
    int finished = copies || DAPHNE_CAN_FAIL ? cuda.cuStreamSynchronize(stream) : 0;
    /* No failure is all ones, and so gives 0. */
    return status || finished ? daphne_outcome(status ? status : finished) : (int)(failed + 1);
}

static int daphne_call(void **buffers, void *stream, int copies) {
    for (int at = 0; at < DAPHNE_BUFFERS && !copies; at++)
        if ((daphne_address)buffers[at] % 16) return DAPHNE_MISALIGNED;
    pthread_once(&daphne_once, daphne_start);
    void *current, *library;
    if (daphne_process != getpid() || cuda.cuCtxGetCurrent(&current)) return DAPHNE_NO_GPU;
    if (!current) {
        int device;
        pthread_mutex_lock(&daphne_lock);
        if (!daphne_primary && (cuda.cuDeviceGet(&device, 0) || cuda.cuDevicePrimaryCtxRetain(&daphne_primary, device))) daphne_primary = 0;
        void *primary = daphne_primary;
        pthread_mutex_unlock(&daphne_lock);
        if (!primary || cuda.cuCtxPushCurrent_v2(primary)) return DAPHNE_NO_GPU;
    }
    int outcome = daphne_load(&library);
    if (!outcome) outcome = daphne_run(library, buffers, stream, copies);
    if (!current) cuda.cuCtxPopCurrent_v2(&current);
    return outcome;
}
