// What a kernel compiled for the host and the stand-in driver know of each other.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace stand_in {

struct Position { uint3 thread, block, block_size, grid_size; unsigned lane; };
// `lanes` are those that took part, and only their `values` mean anything.
struct Exchange { unsigned long long values[32]; unsigned lanes; };
struct Entry { void (*run)(void**); unsigned most_threads; unsigned sizes[512]; };
enum Outcome { FINISHED = 0, ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719 };

extern Position here;
extern unsigned char dynamic_shared[];
extern bool reversed;

// Waits for the block's other threads, and gives how many of them brought a true predicate.
int barrier(int predicate, int line);
// Waits for the lanes of `mask` that have not returned.
const Exchange& exchange(unsigned mask, unsigned long long value, int line);

Outcome run_grid(const Entry& entry, uint3 grid, uint3 block, void** parameters);

}  // namespace stand_in
