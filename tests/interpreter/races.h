// Finds races in shared memory with vector clocks, so that the order in which the threads happen to run does not
// matter.
//
// An agent is whatever accesses memory in an order of its own: a thread, or a stream of asynchronous work. Two accesses
// to a byte race if one writes, unless both are atomic, or whoever starts the second knows that the first is done.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tegula::interpreter {

enum class Agent : std::uint8_t {
  thread,
  copies,      ///< A thread's `copy_async`.
  bulk_reads,  ///< A thread's `bulk_store` and `bulk_add`.
  products,    ///< A subgroup's `mma_async`.
  bulk_loads,  ///< Those that one mbarrier counts.
};
inline constexpr int agent_kinds = 5;

struct Event {
  Agent agent = Agent::thread;
  int number = 0;          ///< Among the agents of its kind.
  std::uint32_t time = 0;  ///< From 1 on.
};

/// For each agent, the time up to which its accesses are done.
class Clock {
 public:
  bool covers(Event event) const { return place(event) < times_.size() && times_[place(event)] >= event.time; }
  void add(Event event);
  void add(const Clock& other);

 private:
  static std::size_t place(Event event) { return event.number * agent_kinds + static_cast<int>(event.agent); }

  std::vector<std::uint32_t> times_;
};

/// What a thread knows to be done. Threads that have just met share most of that.
struct Knowledge {
  std::shared_ptr<const Clock> shared;
  std::array<Event, 4> own;  ///< By `Agent`: the thread itself, and the work that it has waited for.

  Event& of(Agent agent) { return own[static_cast<int>(agent)]; }
  bool covers(Event event) const;
};

/// Collects what the threads that arrive at a barrier know.
class Arrivals {
 public:
  /// Whatever the thread does from now on comes later.
  void add(Knowledge& knowledge);
  void add(Event event) { clock_.add(event); }
  /// Starts anew.
  std::shared_ptr<const Clock> take();

 private:
  Clock clock_;
  std::shared_ptr<const Clock> last_added_;
};

class SharedMemory {
 public:
  enum class Use : std::uint8_t { read, write, atomic };

  /// Starts as NaNs.
  explicit SharedMemory(std::int64_t bytes);

  /// Up to 16 `bytes`, aligned to their number, which `event` uses. `knowledge` is that of the thread that starts it.
  std::byte* access(std::int64_t offset, int bytes, Use use, Event event, const Knowledge& knowledge);

 private:
  static constexpr int cell_bytes = 16;

  struct Access {
    Event event;
    Use use;
    std::uint16_t bytes;  // A bit for each of the cell's that has not been written since.
  };
  struct Cell {
    std::array<std::byte, cell_bytes> data;
    std::vector<Access> reads, writes;
  };

  std::vector<Cell> cells_;
};

}  // namespace tegula::interpreter
