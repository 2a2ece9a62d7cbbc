// The seam between the kernels for matrix units (gemm.cl, attention.cl) and each vendor's instructions.
//
// A *wave* (NVIDIA's warp, Intel's sub-group) computes C += A * B on tiles of 16 x 16 x 16, with A
// and B in fp16. Both lie in local memory as *lines* that run along the depth: the rows of A and
// the columns of B. A dialect, which follows this file, states:
//
//   LANES                     the work-items of a wave
//   RUN                       the numbers of a line that lie side by side: see OPERAND_AT
//   B_SLOT(column)            the line of a tile of B in which a column lies
//   load_a, load_b            a lane's `AFragment` and `BFragment` of the tile that starts at `tile`,
//                             in an operand of `lines` lines
//   mma                       adds their product to an `Accumulator`
//   LANE_ROWS, lane_row       the rows of C that a lane holds
//   LANE_COLUMNS, lane_column how many neighbouring columns it holds of each, and the first
//   four_sums(acc, r, n)      columns 4n to 4n + 3 of those, in its row r
//
// An instruction adds up all 16 products, so a dialect may hand it the depth in any order, as long
// as that is the same in A and B. plain.cl has the instructions in plain OpenCL C.

#define EACH(name, count) UNROLL for (int name = 0; name < (count); name++)

// An operand is [depth / RUN][line][RUN], so a wave reads a tile without bank conflicts. Two spare
// lines keep the writes along a line apart too.
#define OPERAND_SIZE(lines, depth) (((lines) + 2) * (depth))
#define OPERAND_AT(lines, line, k) (((k) / RUN * ((lines) + 2) + (line)) * RUN + (k) % RUN)
#define B_LINE(column) ((column) / 16 * 16 + B_SLOT((column) % 16))
#define ALIGNED __attribute__((aligned(64)))

// Four and eight numbers of an operand.
typedef uint2 MAY_ALIAS Four;
typedef uint4 MAY_ALIAS Eight;
#define FOUR_AT(operand, lines, line, k) (*(local Four *)((operand) + OPERAND_AT(lines, line, k)))
#define EIGHT_AT(operand, lines, line, k) (*(local Eight *)((operand) + OPERAND_AT(lines, line, k)))

#define STORE_EIGHT(operand, lines, line, k, numbers) \
    (RUN >= 8 ? (void)(EIGHT_AT(operand, lines, line, k) = (numbers)) \
              : (void)(FOUR_AT(operand, lines, line, k) = (numbers).lo, FOUR_AT(operand, lines, line, (k) + 4) = (numbers).hi))

#if !PLAIN
typedef struct {
    uint lane;
} Wave;
#define DECLARE_WAVE(items) const Wave wave = {get_local_id(0) % LANES}
#endif

// A dialect may replace these. The first is what a kernel needs besides the size of its work-groups.
#define WAVE_ATTRIBUTE

// Left alone, compilers move a load down to where its result is needed, and stall there. This one
// stays above the next `scheduling_barrier`.
#define load_early(from) (*(from))
#ifdef __AMDGCN__
#define scheduling_barrier() __builtin_amdgcn_sched_barrier(0)
#else
#define scheduling_barrier()
#endif
