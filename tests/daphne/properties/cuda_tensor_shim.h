// The functions that stand for PTX instructions, as the PTX manual describes those. It follows `cuda_shim.h`.
namespace shim {

enum { MOST_COPIES = 1024 };
static const void* rows[MOST_THREADS];
static struct { uint4 a; uint2 b; } fragments[MOST_THREADS];

static unsigned lane() { return threadIdx.x % WARP; }
static unsigned thread_of(unsigned lane) { return threadIdx.x / WARP * WARP + lane; }

// Threads 8n to 8n + 7 name the rows of matrix n. Each thread gets two neighbours of a row, or of a column if transposed.
static uint4 load_matrices(const void* row, bool is_transposed) {
    require((unsigned long long)row % 16 == 0, "a row of ldmatrix is not aligned");
    rows[threadIdx.x] = row;
    wait(FOR_WARP, -1);
    unsigned words[4] = {};
    for (unsigned matrix = 0; matrix < 4; ++matrix)
        for (unsigned half = 0; half < 2; ++half) {
            unsigned line = lane() / 4, place = 2 * (lane() % 4) + half;
            auto cells = (const unsigned short*)rows[thread_of(8 * matrix + (is_transposed ? place : line))];
            words[matrix] |= (unsigned)cells[is_transposed ? line : place] << 16 * half;
        }
    wait(FOR_WARP, -1);
    return {words[0], words[1], words[2], words[3]};
}

struct f16 {
    enum { CELLS = 2 };
    static float of(unsigned bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }
};
struct bf16 {
    enum { CELLS = 2 };
    static float of(unsigned bits) { return __uint_as_float(bits << 16); }
};
// The hardware ignores the low bits.
struct tf32 {
    enum { CELLS = 1 };
    static float of(unsigned bits) { return __uint_as_float(bits & ~0x1fffu); }
};
struct s8 {
    enum { CELLS = 4 };
    static unsigned of(unsigned bits) { return (signed char)bits; }
};
struct u8 {
    enum { CELLS = 4 };
    static unsigned of(unsigned bits) { return (unsigned char)bits; }
};

// A is 16 x K and B is K x 8, where K is 8 words. Thread 4g + t has word t of both halves of K: of rows g and g + 8 of A,
// and of column g of B. It has the totals of columns 2t and 2t + 1 in those rows.
template <class A, class B, class Totals> Totals mma(Totals c, uint4 a, uint2 b) {
    fragments[threadIdx.x] = {a, b};
    wait(FOR_WARP, -2);
    auto totals = &c.x;
    for (unsigned cell = 0; cell < 4; ++cell) {
        unsigned row = lane() / 4 + 8 * (cell / 2), column = 2 * (lane() % 4) + cell % 2;
        decltype(A::of(0)) total = totals[cell];
        for (unsigned k = 0; k < 8 * A::CELLS; ++k) {
            unsigned word = k / A::CELLS, shift = k % A::CELLS * 32 / A::CELLS;
            unsigned left = (&fragments[thread_of(row % 8 * 4 + word % 4)].a.x)[row / 8 + word / 4 * 2];
            unsigned right = (&fragments[thread_of(column * 4 + word % 4)].b.x)[word / 4];
            total += A::of(left >> shift) * B::of(right >> shift);
        }
        totals[cell] = total;
    }
    wait(FOR_WARP, -2);
    return c;
}

}

static uint4 load_matrices(const void* row) { return shim::load_matrices(row, false); }
static uint4 load_matrices_transposed(const void* row) { return shim::load_matrices(row, true); }

#define MMA(A, B, Totals) static Totals mma_##A##_##B(Totals c, uint4 a, uint2 b) { return shim::mma<shim::A, shim::B>(c, a, b); }
MMA(f16, f16, float4) MMA(bf16, bf16, float4) MMA(tf32, tf32, float4)
MMA(s8, s8, int4) MMA(s8, u8, int4) MMA(u8, s8, int4) MMA(u8, u8, int4)

// It may land at any time until it is waited for. So it spoils its cells at once, and brings them as late as it may.
template <int BYTES> void copy_async(void* to, const void* from, bool reads) {
    auto& own = shim::copies[threadIdx.x];
    shim::require((unsigned long long)to % BYTES == 0 && (!reads || (unsigned long long)from % BYTES == 0), "a copy is not aligned");
    shim::require(own.count < shim::MOST_COPIES, "too many copies are under way");
    if (!own.list) own.list = new shim::Copy[shim::MOST_COPIES];
    own.list[own.count++] = {memset(to, 0xff, BYTES), reads ? from : nullptr, BYTES, own.groups};
}

static void commit_copies() { ++shim::copies[threadIdx.x].groups; }

template <int BUT> void await_copies() {
    auto& own = shim::copies[threadIdx.x];
    unsigned arrived = 0;
    for (; arrived < own.count && own.list[arrived].group + BUT < own.groups; ++arrived) {
        auto [to, from, bytes, group] = own.list[arrived];
        from ? memcpy(to, from, bytes) : memset(to, 0, bytes);
    }
    memmove(own.list, own.list + arrived, (own.count -= arrived) * sizeof *own.list);
}

static unsigned char* dynamic_shared() {
    alignas(16) static unsigned char bytes[227 << 10];
    return bytes;
}

static int negative32(int x) { return -(unsigned)x; }
static int absolute32(int x) { return x < 0 ? negative32(x) : x; }
static long long absolute64(long long x) { return x < 0 ? -(unsigned long long)x : x; }
