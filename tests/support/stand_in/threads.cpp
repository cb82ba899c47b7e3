// Runs a grid on the calling thread: one block at a time, with a fiber for each of its threads.
// A thread runs until it has to wait, and a warp as far as it can, so that a missing barrier shows.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <vector>

namespace stand_in {

Position here;
alignas(256) unsigned char dynamic_shared[256 << 10];
bool reversed;

namespace {

constexpr size_t STACK_BYTES = 2 << 20, GUARD_BYTES = 64 << 10;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

enum State { READY, AT_BARRIER, EXCHANGING, RETURNED };

struct Fiber { jmp_buf place; };
struct Thread {
  uint3 index;
  State state;
  Fiber* fiber;
  int line;
  unsigned mask;
  unsigned long long value;
  Exchange received;
};

Thread threads[1024], *current;
std::vector<Fiber*> idle;
Fiber* starting;
jmp_buf scheduler;
sigjmp_buf rescue;
const Entry* entry;
void** parameters;
int arrivals;
thread_local bool running;

// Unlike swapcontext, these two make no system call.
[[gnu::noinline]] void jump(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void serve() {
  Fiber* self = starting;
  for (;;) {
    jump(self->place, scheduler);
    entry->run(parameters);
    current->state = RETURNED;
  }
}

[[gnu::noinline]] void add_fiber() {
  char* stack = (char*)mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  idle.push_back(starting = new Fiber);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(Thread& thread, unsigned lane) {
  if (!thread.fiber) {
    if (idle.empty()) add_fiber();
    thread.fiber = idle.back();
    idle.pop_back();
  }
  current = &thread;
  here.thread = thread.index;
  here.lane = lane;
  jump(scheduler, thread.fiber->place);
  if (thread.state == RETURNED) idle.push_back(thread.fiber);
}

void suspend(State state, int line, unsigned long long value) {
  current->state = state;
  current->line = line;
  current->value = value;
  jump(current->fiber->place, scheduler);
}

[[noreturn]] void fail(const char* reason, int line) {
  fprintf(stderr, "CUDA stand-in: %s, at line %d of the kernel\n", reason, line);
  siglongjmp(rescue, LAUNCH_FAILED);
}

bool try_exchange(Thread* warp, unsigned count, const Thread& first) {
  Exchange result{};
  for (unsigned lane = 0; lane < 32; ++lane) {
    result.values[lane] = 0xA5A5A5A5A5A5A5A5;
    if (lane >= count || !(first.mask >> lane & 1) || warp[lane].state == RETURNED) continue;
    const Thread& other = warp[lane];
    if (other.state != EXCHANGING || other.mask != first.mask || other.line != first.line) return false;
    result.values[lane] = other.value;
    result.lanes |= 1u << lane;
  }
  for (unsigned lane = 0; lane < count; ++lane)
    if (result.lanes >> lane & 1) warp[lane].received = result, warp[lane].state = READY;
  return true;
}

void run_warp(Thread* warp, unsigned count) {
  for (bool moved = true; moved;) {
    for (unsigned turn = 0; turn < count; ++turn) {
      unsigned lane = reversed ? count - 1 - turn : turn;
      if (warp[lane].state == READY) resume(warp[lane], lane);
    }
    moved = false;
    for (unsigned lane = 0; lane < count; ++lane)
      if (warp[lane].state == EXCHANGING) moved |= try_exchange(warp, count, warp[lane]);
  }
}

// Says whether any thread was waiting.
bool open_barrier(unsigned count) {
  int line = 0;
  arrivals = 0;
  for (Thread* thread = threads; thread < threads + count; ++thread) {
    if (thread->state == RETURNED) continue;
    if (thread->state != AT_BARRIER) fail("a lane waits for one that never comes", thread->line);
    if (line && thread->line != line) fail("threads wait at different barriers", line);
    line = thread->line;
    arrivals += thread->value != 0;
    thread->state = READY;
  }
  return line;
}

void run_block(unsigned count) {
  unsigned warps = (count + 31) / 32;
  for (unsigned n = 0; n < count; ++n) threads[n].state = READY, threads[n].fiber = nullptr;
  do {
    for (unsigned turn = 0; turn < warps; ++turn) {
      unsigned first = 32 * (reversed ? warps - 1 - turn : turn);
      run_warp(threads + first, std::min(32u, count - first));
    }
  } while (open_barrier(count));
}

uint3 unravel(unsigned long long n, uint3 size) {
  return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

void run_blocks(uint3 grid, uint3 block) {
  unsigned count = block.x * block.y * block.z;
  for (unsigned n = 0; n < count; ++n) threads[n].index = unravel(n, block);
  here.block_size = block;
  here.grid_size = grid;
  unsigned long long blocks = 1ull * grid.x * grid.y * grid.z;
  for (unsigned long long turn = 0; turn < blocks; ++turn) {
    here.block = unravel(reversed ? blocks - 1 - turn : turn, grid);
    run_block(count);
  }
}

// The compiler's check of alignment traps.
void on_signal(int number) {
  if (!running) return (void)signal(number, SIG_DFL);
  bool is_trap = number == SIGILL || number == SIGTRAP;
  siglongjmp(rescue, is_trap ? MISALIGNED_ADDRESS : number == SIGFPE ? LAUNCH_FAILED : ILLEGAL_ADDRESS);
}

}  // namespace

int barrier(int predicate, int line) {
  suspend(AT_BARRIER, line, predicate);
  return arrivals;
}

const Exchange& exchange(unsigned mask, unsigned long long value, int line) {
  if (!(mask >> here.lane & 1)) fail("a lane is not in its own mask", line);
  current->mask = mask;
  suspend(EXCHANGING, line, value);
  return current->received;
}

Outcome run_grid(const Entry& kernel, uint3 grid, uint3 block, void** values) {
  static char signal_stack[1 << 17];
  stack_t ours{signal_stack, 0, sizeof signal_stack}, theirs;
  struct sigaction action{}, before[std::size(SIGNALS)];
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK;
  sigaltstack(&ours, &theirs);
  for (size_t n = 0; n < std::size(SIGNALS); ++n) sigaction(SIGNALS[n], &action, &before[n]);
  entry = &kernel;
  parameters = values;
  running = true;
  int outcome = sigsetjmp(rescue, 1);
  if (!outcome) run_blocks(grid, block);
  running = false;
  for (size_t n = 0; n < std::size(SIGNALS); ++n) sigaction(SIGNALS[n], &before[n], nullptr);
  sigaltstack(&theirs, nullptr);
  return Outcome(outcome);
}

}  // namespace stand_in
