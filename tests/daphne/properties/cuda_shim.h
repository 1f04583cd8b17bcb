// Runs CUDA C on the CPU. Each thread of a block is a coroutine, and a warp runs as far ahead of the
// others as its barriers allow, so that a missing barrier gives a wrong result.
//
// usage: PROGRAM (FILE | NUMBER)... -- (BLOCKS THREADS)...     Files are mapped, and changed in place.
#undef _FORTIFY_SOURCE // It forbids jumping between stacks.
#include <fcntl.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define DAPHNE_SIMULATION
#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, blocks)

// With CUDA's alignment, which the sanitiser checks.
#define VECTORS(name, cell)                                 \
    struct alignas(2 * sizeof(cell)) name##2 { cell x, y; }; \
    struct alignas(4 * sizeof(cell)) name##4 { cell x, y, z, w; };
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(round) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) BINARY(fmod) BINARY(pow)
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

static struct { unsigned x; } blockIdx, threadIdx;

namespace shim {

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18 };
enum Wait { DONE, FOR_WARP, FOR_BLOCK };

// `swapcontext` makes a system call each time, so it only starts the coroutines.
static jmp_buf scheduler, threads[MOST_THREADS];
static void (*body)();
static Wait waits[MOST_THREADS];
static int lines[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static unsigned long long words[MOST_THREADS], arguments[256];

// A thread's asynchronous copies that have not arrived, the oldest first.
struct Copy { void* to; const void* from; int bytes; unsigned group; };
static struct { Copy* list; unsigned count, groups; } copies[MOST_THREADS];

static void require(bool holds, const char* what) {
    if (!holds) fprintf(stderr, "block %u: %s\n", blockIdx.x, what), exit(1);
}

static void wait(Wait reason, int line) {
    waits[threadIdx.x] = reason, lines[threadIdx.x] = line;
    if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread], 1);
}

__attribute__((noinline)) static void spawn(unsigned thread) {
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks[thread], 0, STACK}, threadIdx.x = thread;
    makecontext(&start, [] { for (;; body()) wait(DONE, 0); }, 0);
    if (!_setjmp(scheduler)) setcontext(&start);
}

template <class Word> Word shuffle(unsigned mask, Word word, int lane, int line) {
    require(mask == 0xffffffffu && lane >= 0 && lane < WARP, "a shuffle has a bad mask or lane");
    words[threadIdx.x] = word;
    wait(FOR_WARP, line);
    word = words[threadIdx.x / WARP * WARP + lane];
    wait(FOR_WARP, line);
    return word;
}

static bool wait_alike(unsigned a, unsigned b) { return waits[a] == waits[b] && lines[a] == lines[b]; }

static void run_block(unsigned size) {
    static unsigned spawned;
    while (spawned < size) spawn(spawned++);
    unsigned warps = (size + WARP - 1) / WARP;
    do {
        // Either order between two barriers is legal, so both are tried.
        static unsigned random = 1;
        bool backwards = (random = random * 1664525 + 1013904223) >> 31;
        for (unsigned turn = 0; turn < warps; ++turn) {
            unsigned first = (backwards ? warps - 1 - turn : turn) * WARP;
            unsigned count = size - first < WARP ? size - first : WARP;
            do {
                for (unsigned lane = 0; lane < count; ++lane) resume(first + (backwards ? count - 1 - lane : lane));
                for (unsigned lane = 0; lane < count; ++lane) require(wait_alike(first + lane, first), "a warp diverges");
                require(waits[first] != FOR_WARP || count == WARP, "a shuffle names threads that do not exist");
            } while (waits[first] == FOR_WARP);
        }
        for (unsigned thread = 0; thread < size; ++thread) require(wait_alike(thread, 0), "a barrier is not reached by all");
    } while (waits[0] != DONE);
    for (unsigned thread = 0; thread < size; ++thread) require(!copies[thread].count, "a copy is never waited for");
}

template <class... Parameters> void call(void (*entry)(Parameters...)) {
    struct InOrder { InOrder(void (*entry)(Parameters...), Parameters... given) { entry(given...); } };
    unsigned next = 0;
    InOrder{entry, (Parameters)arguments[next++]...};
}

static unsigned long long argument(const char* text) {
    if (text[0] != '/') return strtoll(text, nullptr, 10);
    int file = open(text, O_RDWR);
    off_t bytes = lseek(file, 0, SEEK_END);
    void* start = bytes ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : nullptr;
    require(start != MAP_FAILED, text);
    return (unsigned long long)start;
}

template <auto... entries> int main(char** words) {
    for (unsigned next = 0; strcmp(*++words, "--"); ++next) arguments[next] = argument(*words);
    void (*bodies[])() = {[] { call(entries); }...};
    for (auto next : bodies) {
        body = next;
        unsigned blocks = atoi(*++words), size = atoi(*++words);
        require(blocks > 0 && size > 0 && size <= MOST_THREADS, "a launch is past CUDA's limits");
        for (blockIdx.x = blocks; blockIdx.x-- > 0;) run_block(size);
    }
    return 0;
}

}

#define __syncthreads() shim::wait(shim::FOR_BLOCK, __LINE__)
#define __shfl_sync(mask, word, lane) shim::shuffle(mask, word, lane, __LINE__)
static void atomicMin(unsigned* cell, unsigned value) { *cell = value < *cell ? value : *cell; }
