// Asynchronous copies, and the groups and mbarriers by which threads learn that they are done.
#include <algorithm>
#include <cstring>

#include "core/bits.h"
#include "core/text.h"
#include "interpreter/machine.h"

namespace tegula::interpreter {
namespace {

constexpr int mbarrier_bytes = 8;
constexpr int vector_bytes = 16;

}  // namespace

Event Machine::Thread::open_group(Agent agent) {
  return {agent, knowledge.of(agent).number, committed[static_cast<int>(agent)] + 1};
}

Machine::Mbarrier& Machine::mbarrier_at(Thread& thread, Bits address) {
  const auto found = mbarriers_.find(address);
  if (found == mbarriers_.end())
    fail(ErrorCode::internal, "thread ", thread.index, " uses an mbarrier that nobody has initialised");
  shared_.access(static_cast<std::int64_t>(address) - shared_start, mbarrier_bytes, Use::read,
                 thread.knowledge.of(Agent::thread), thread.knowledge);
  return found->second;
}

void Machine::arrive(Mbarrier& mbarrier, Thread& thread) {
  if (--mbarrier.missing_arrivals < 0) fail(ErrorCode::internal, "too many threads arrive at an mbarrier");
  mbarrier.arrivals.add(thread.knowledge);
  count_bytes(mbarrier, 0);
}

void Machine::count_bytes(Mbarrier& mbarrier, std::int64_t bytes) {
  mbarrier.missing_bytes -= bytes;
  if (mbarrier.missing_arrivals != 0 || mbarrier.missing_bytes != 0) return;
  mbarrier.missing_arrivals = mbarrier.arrivals_a_phase;
  mbarrier.arrivals.add(Event{Agent::bulk_loads, mbarrier.number, ++mbarrier.phase});
  mbarrier.ended = mbarrier.arrivals.take();
  mbarrier.joined.clear();
}

bool Machine::try_wait(Thread& thread, const Instruction& it) {
  Mbarrier& mbarrier = mbarrier_at(thread, thread.argument(it, 0));
  if (mbarrier.phase % 2 == thread.argument(it, 1)) return false;
  if (!mbarrier.ended) return true;
  std::shared_ptr<const Clock>& joined = mbarrier.joined[thread.knowledge.shared];
  if (!joined) {
    Clock both = *thread.knowledge.shared;
    both.add(*mbarrier.ended);
    joined = std::make_shared<const Clock>(std::move(both));
  }
  thread.knowledge.shared = joined;
  return true;
}

void Machine::execute_asynchronous(Thread& thread, const Instruction& it) {
  const auto mbarrier = [&]() -> Mbarrier& { return mbarrier_at(thread, thread.argument(it, 0)); };
  const auto commit = [&](Agent agent) { ++thread.committed[static_cast<int>(agent)]; };
  const auto wait = [&](Agent agent) {
    std::uint32_t& done = thread.knowledge.of(agent).time;
    done = std::max<std::int64_t>(done, thread.committed[static_cast<int>(agent)] - it.immediate);
  };
  switch (it.kind) {
    case Kind::mbarrier_init:
      shared_.access(integer(thread, it, 0) - shared_start, mbarrier_bytes, Use::write,
                     thread.knowledge.of(Agent::thread), thread.knowledge);
      mbarriers_.emplace(
          thread.argument(it, 0),
          Mbarrier{static_cast<int>(mbarriers_.size()) * program_.cluster + rank_, it.immediate, it.immediate});
      break;
    case Kind::mbarrier_arrive:
      if (thread.argument(it, 0) != 0) arrive(mbarrier(), thread);
      break;
    case Kind::cluster_arrive:
      if (const Bits address = thread.argument(it, 0); address != 0)
        arrive(member(integer(thread, it, 1)).mbarrier_at(thread, address), thread);
      break;
    case Kind::mbarrier_expect: mbarrier().missing_bytes += it.immediate; return arrive(mbarrier(), thread);

    case Kind::copy_async: return copy_async(thread, it);
    case Kind::copy_commit: return commit(Agent::copies);
    case Kind::copy_wait: return wait(Agent::copies);
    case Kind::copy_wait_all: commit(Agent::copies); return wait(Agent::copies);
    case Kind::copy_arrive:
      mbarrier().arrivals.add(thread.open_group(Agent::copies));
      commit(Agent::copies);
      return arrive(mbarrier(), thread);

    case Kind::bulk_load:
    case Kind::bulk_store: return copy_box(thread, it);
    case Kind::bulk_multicast:
      for (int rank = 0; rank < it.immediate; ++rank) member(rank).copy_box(thread, it);
      break;
    case Kind::bulk_add: return bulk_add(thread, it);
    case Kind::bulk_commit: return commit(Agent::bulk_reads);
    case Kind::bulk_wait: return wait(Agent::bulk_reads);

    case Kind::mma_commit: return commit(Agent::products);
    case Kind::mma_wait: return wait(Agent::products);
    default: fail(ErrorCode::internal, "the interpreter lacks instruction ", static_cast<int>(it.kind));
  }
}

void Machine::copy_async(Thread& thread, const Instruction& it) {
  std::byte* to = shared_.access(integer(thread, it, 0) - shared_start, it.bytes, Use::write,
                                 thread.open_group(Agent::copies), thread.knowledge);
  std::memset(to, 0, it.bytes);
  const Bits bytes = thread.argument(it, 2);
  if (bytes > 0) std::memcpy(to, global(thread.argument(it, 1), it.bytes), bytes);
}

void Machine::copy_box(Thread& thread, const Instruction& it) {
  const bool loads = it.kind != Kind::bulk_store;
  const std::size_t map_argument = loads ? 2 : 1;
  const codegen::TensorMap& map = program_.tensor_maps.at(thread.argument(it, map_argument));
  const auto value = [&](const codegen::LaunchValue& known) {
    if (known.parameter < 0) return known.constant;
    return from_bits(launch_.scalars[known.parameter], program_.scalars[known.parameter]).to<std::int64_t>();
  };
  const int size = itemsize(map.dtype);
  // In bytes from the buffer's origin, for an element of the box that is inside the view.
  const auto offset_of = [&](std::int64_t element) -> std::optional<std::int64_t> {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < map.axes.size(); element /= map.axes[i++].box) {
      const std::int64_t position = integer(thread, it, map_argument + 1 + i) + element % map.axes[i].box;
      if (position < 0 && !loads) fail(ErrorCode::internal, "TMA stores at a negative coordinate");
      if (position < 0 || position >= value(map.axes[i].size)) return std::nullopt;
      offset += position * value(map.axes[i].stride) * size;
    }
    return offset;
  };

  Mbarrier* mbarrier = loads ? &mbarrier_at(thread, thread.argument(it, 1)) : nullptr;
  const Event event =
      loads ? Event{Agent::bulk_loads, mbarrier->number, mbarrier->phase + 1} : thread.open_group(Agent::bulk_reads);
  std::int64_t bytes = size;
  for (const codegen::TensorMap::Axis& axis : map.axes) bytes *= axis.box;
  for (std::int64_t done = 0; done < bytes; done += vector_bytes) {
    std::byte* vector = shared_.access(swizzle(integer(thread, it, 0) + done, map.swizzle_bytes) - shared_start,
                                       vector_bytes, loads ? Use::write : Use::read, event, thread.knowledge);
    if (loads) std::memset(vector, 0, vector_bytes);
    for (int at = 0; at < vector_bytes; at += size) {
      const std::optional<std::int64_t> offset = offset_of((done + at) / size);
      if (!offset) continue;
      if (at == 0 && *offset % vector_bytes != 0) fail(ErrorCode::internal, "a box of TMA is misaligned");
      std::byte* element = global(global_address(map.buffer, *offset), size);
      std::memcpy(loads ? vector + at : element, loads ? element : vector + at, size);
    }
  }
  if (loads) count_bytes(*mbarrier, bytes);
}

}  // namespace tegula::interpreter
