#include "interpreter/machine.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "device/checks.h"

namespace tegula::interpreter {

std::optional<Error> interpret(const codegen::Program& program, const Launch& launch) {
  // Few enough that a persistent block goes round its loop.
  constexpr std::int64_t resident_blocks = 3;
  const std::int64_t grid = round_up(launch.grid.x, program.cluster) * launch.grid.y * launch.grid.z;
  const auto blocks =
      static_cast<int>(program.persistent ? std::min(grid, round_up(resident_blocks, program.cluster)) : grid);
  std::deque<Machine> cluster;
  for (int rank = 0; rank < program.cluster; ++rank) cluster.emplace_back(program, launch, blocks, cluster, rank);
  for (int block = 0; block < blocks;) {
    for (Machine& machine : cluster) machine.start_block(block++);
    for (bool moved = true; std::exchange(moved, false);) {
      for (Machine& machine : cluster) moved |= machine.run();
    }
    for (Machine& machine : cluster) machine.end_block();
  }
  for (const Machine& machine : cluster) {
    if (machine.failed_check()) return machine.failed_check();
  }
  return std::nullopt;
}

Machine::Machine(const codegen::Program& program, const Launch& launch, int launched_blocks,
                 std::deque<Machine>& cluster, int rank)
    : program_(program),
      launch_(launch),
      launched_blocks_(launched_blocks),
      cluster_(cluster),
      rank_(rank),
      lanes_(std::min(launch.lanes, program.threads)),
      threads_(program.threads, {.registers = std::vector<Bits>(program.dtypes.size())}) {
  std::vector<std::size_t> breaks;
  flatten(program.body, breaks);
}

// A line without an instruction always jumps.
void Machine::flatten(const codegen::Block& block, std::vector<std::size_t>& breaks) {
  for (const Instruction& it : block) {
    const std::size_t here = lines_.size();
    if (it.kind == Kind::loop) {
      std::vector<std::size_t> exits;
      flatten(it.blocks[0], exits);
      lines_.push_back({nullptr, here});
      for (const std::size_t exit : exits) lines_[exit].jump = lines_.size();
      continue;
    }
    lines_.push_back({&it});
    if (it.kind == Kind::break_unless) breaks.push_back(here);
    if (it.kind != Kind::if_) continue;
    flatten(it.blocks[0], breaks);
    const std::size_t end_of_then = lines_.size();
    lines_.push_back({nullptr});
    lines_[here].jump = lines_.size();
    if (it.blocks.size() > 1) flatten(it.blocks[1], breaks);
    lines_[end_of_then].jump = lines_.size();
  }
}

void Machine::start_block(int index) {
  block_ = index;
  subgroups_.assign(threads_.size() / lanes_, {});
  barriers_.clear();
  mbarriers_.clear();
  shared_ = SharedMemory(program_.shared_bytes[codegen::vectors] + program_.shared_bytes[codegen::words]);
  const auto nothing = std::make_shared<const Clock>();
  for (int i = 0; i < program_.threads; ++i) {
    const int own = rank_ * program_.threads + i;  // Agents are numbered throughout the cluster.
    const Knowledge knowledge{
        nothing,
        {{{Agent::thread, own, 1}, {Agent::copies, own}, {Agent::bulk_reads, own}, {Agent::products, own / lanes_}}}};
    threads_[i] = {.index = i, .registers = std::move(threads_[i].registers), .knowledge = knowledge};
  }
}

bool Machine::run() {
  bool moved = false;
  for (Thread& thread : threads_) moved |= resume(thread);
  return moved;
}

void Machine::end_block() {
  for (Thread& thread : threads_) {
    if (!has_ended(thread)) report_deadlock();
    if (thread.knowledge.of(Agent::bulk_reads).time + 1 < thread.open_group(Agent::bulk_reads).time) {
      fail(ErrorCode::internal, "thread ", thread.index, " ends while TMA still reads shared memory for it");
    }
  }
  for (const auto& [name, barrier] : barriers_) {
    if (barrier.arrived > 0) fail(ErrorCode::internal, "barrier ", name, " does not meet: the block ends first");
  }
}

Machine& Machine::member(std::int64_t rank) {
  Machine& other = cluster_.at(rank);
  if (rank != rank_ && std::ranges::all_of(other.threads_, std::bind_front(&Machine::has_ended, &other)))
    fail(ErrorCode::internal, "block ", block_, " uses the shared memory of block ", other.block_, ", which has ended");
  return other;
}

void Machine::report_deadlock() const {
  const auto ended = std::bind_front(&Machine::has_ended, this);
  const Thread& stuck = *std::ranges::find_if_not(threads_, ended);
  fail(ErrorCode::internal, stuck.waits ? "a barrier" : "an mbarrier", " does not meet: thread ", stuck.index,
       " of block ", block_, " waits for good, and ", std::ranges::count_if(threads_, ended), " of ", threads_.size(),
       " threads have ended");
}

bool Machine::resume(Thread& thread) {
  bool moved = false;
  for (; !thread.waits && thread.next < lines_.size(); moved = true) {
    const auto [it, jump] = lines_[thread.next];
    if (it == nullptr || it->kind == Kind::if_ || it->kind == Kind::break_unless) {
      thread.next = it != nullptr && thread.argument(*it, 0) != 0 ? thread.next + 1 : jump;
      continue;
    }
    if (it->kind == Kind::mbarrier_wait && !try_wait(thread, *it)) break;
    ++thread.next;
    execute(thread, *it);
    // Now and then others come between two atomics, so that a compare-and-swap fails.
    if (it->kind == Kind::atomic || it->kind == Kind::atomic_at || it->kind == Kind::atomic_shared) {
      luck_ = luck_ * 1664525 + 1013904223;
      if (luck_ >> 30 == 0) return true;
    }
  }
  return moved;
}

void Machine::execute(Thread& thread, const Instruction& it) {
  switch (it.kind) {
    case Kind::assign:
      require_settled(thread, it.arguments[0]);
      thread.argument(it, 0) = thread.argument(it, 1);
      break;
    case Kind::load_global:
    case Kind::store_global:
    case Kind::atomic: access_global(thread, it); break;
    case Kind::load_shared:
    case Kind::store_shared:
    case Kind::atomic_shared: access_shared(thread, it); break;
    case Kind::atomic_at: atomic_at(thread, it); break;
    case Kind::raise: raise(thread, it); break;

    case Kind::barrier_of_all: meet(barriers_[0], thread, it, program_.threads); break;
    case Kind::cluster_barrier:
      meet(cluster_[0].cluster_barrier_, thread, it, std::ssize(cluster_) * program_.threads);
      break;
    case Kind::barrier: meet(barriers_[1], thread, it, program_.consumers); break;
    case Kind::named_barrier:
    case Kind::named_arrive: meet(barriers_[thread.argument(it, 0)], thread, it, it.immediate); break;
    case Kind::shuffle:
    case Kind::first_lane:
    case Kind::subgroup_barrier:
    case Kind::load_matrices:
    case Kind::load_fragment:
    case Kind::mma:
    case Kind::mma_async:
      if (const int subgroup = thread.index / lanes_; meet(subgroups_[subgroup].barrier, thread, it, lanes_)) {
        execute_together(std::span(threads_).subspan(subgroup * lanes_, lanes_), it);
      }
      break;

    case Kind::await_turn:
    case Kind::prefetch:
    case Kind::sleep:
    case Kind::release_registers:
    case Kind::claim_registers:
    case Kind::mbarrier_wait:
    case Kind::async_fence:
    case Kind::mma_fence:
    case Kind::pin: break;
    default:
      if (it.results.empty()) return execute_asynchronous(thread, it);
      thread.result(it) = value_of(thread, it);
  }
}

Bits Machine::value_of(Thread& thread, const Instruction& it) {
  std::array<Bits, 3> x{};
  for (std::size_t i = 0; i < it.arguments.size(); ++i) x[i] = thread.argument(it, i);
  const auto immediate = static_cast<Bits>(it.immediate);
  const auto narrow = [&](Bits value) { return to_bits(from_bits(value, float32), it.format); };
  switch (it.kind) {
    case Kind::constant: return immediate;
    case Kind::compute:
      return compute(it.opcode, program_.dtype(it.arguments.back()), program_.dtype(it.results[0]),
                     std::span(x).first(it.arguments.size()));
    case Kind::parameter: return launch_.scalars.at(immediate);
    case Kind::thread_index: return thread.index;
    case Kind::block_index: return block_;
    case Kind::launched_blocks: return launched_blocks_;
    case Kind::grid_size: return std::array{launch_.grid.x, launch_.grid.y, launch_.grid.z}[immediate];
    case Kind::pack: return narrow(x[0]) | narrow(x[1]) << 16;
    case Kind::unpack: return std::bit_cast<std::uint32_t>(widen(x[0] >> 16 * immediate, it.format));
    case Kind::narrow_to_float8: return saturate_to_float8(x[0], it.format);
    case Kind::widen_float8: {
      const auto half = [&](Bits byte) { return to_bits(from_bits(x[0] >> 8 * byte & 0xff, it.format), float16); };
      return half(2 * immediate) | half(2 * immediate + 1) << 16;
    }
    case Kind::join: return x[0] | x[1] << 32;
    case Kind::split: return x[0] >> 32 * immediate & UINT32_MAX;
    case Kind::variable: return it.arguments.empty() ? UINT32_MAX : x[0];
    case Kind::read: require_settled(thread, it.arguments[0]); return x[0];
    case Kind::uniform: return x[0];
    case Kind::buffer_address: return global_address(static_cast<int>(immediate), 0);
    case Kind::tensor_map_address: return immediate;
    case Kind::shared_address: return shared_start;
    default: fail(ErrorCode::internal, "the interpreter lacks instruction ", static_cast<int>(it.kind));
  }
}

std::int64_t Machine::integer(Thread& thread, const Instruction& it, std::size_t argument) const {
  return from_bits(thread.argument(it, argument), program_.dtype(it.arguments[argument])).to<std::int64_t>();
}

void Machine::raise(Thread& thread, const Instruction& it) {
  const auto value = [&](std::size_t low) {
    return static_cast<std::int64_t>(thread.argument(it, low) | thread.argument(it, low + 1) << 32);
  };
  if (!failed_check_) failed_check_ = backend::check_error(program_.checks[it.immediate], {value(0), value(2)});
}

bool Machine::meet(Barrier& barrier, Thread& thread, const Instruction& it, std::int64_t count) {
  const bool is_named = it.kind == Kind::named_barrier || it.kind == Kind::named_arrive;
  if (barrier.arrived > 0 && barrier.at != &it && !is_named) {
    fail(ErrorCode::internal, "a barrier does not meet: thread ", thread.index, " is at another than thread ",
         barrier.waiting[0]->index);
  }
  barrier.at = &it;
  // The other instructions that threads execute together order no memory.
  const bool orders = is_named || it.kind == Kind::barrier || it.kind == Kind::barrier_of_all ||
                      it.kind == Kind::subgroup_barrier || it.kind == Kind::cluster_barrier;
  if (orders) barrier.arrivals.add(thread.knowledge);
  thread.waits = it.kind != Kind::named_arrive;
  if (thread.waits) barrier.waiting.push_back(&thread);
  if (++barrier.arrived < count) return false;

  const std::shared_ptr<const Clock> known = orders ? barrier.arrivals.take() : nullptr;
  for (Thread* woken : barrier.waiting) {
    woken->waits = false;
    if (orders) woken->knowledge.shared = known;
  }
  barrier.waiting.clear();
  barrier.arrived = 0;
  return true;
}

void Machine::execute_together(std::span<Thread> lanes, const Instruction& it) {
  if (it.kind == Kind::load_matrices) return load_matrices(lanes, it);
  if (it.kind == Kind::load_fragment) return load_fragment(lanes, it);
  if (it.kind == Kind::mma || it.kind == Kind::mma_async) return multiply(lanes, it);
  if (it.kind == Kind::subgroup_barrier) return;
  if (it.immediate >= lanes_) fail(ErrorCode::internal, "a shuffle over ", it.immediate, " lanes leaves its subgroup");
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
    lanes[lane].result(it) = lanes[it.kind == Kind::shuffle ? lane ^ it.immediate : 0].argument(it, 0);
  }
}

}  // namespace tegula::interpreter
