// Finds accesses of different blocks that conflict, and that no release and acquire put in order.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "lang/ir.h"

namespace tegula::cpu {

/// An access of a kernel.
struct Site {
  enum Kind : std::uint8_t { write, read, atomic_write, atomic_read };

  Kind kind = read;
  ir::Atomic atomic;
  ir::Location location;
};

/// For one launch, whose blocks run one after another. It never reports accesses that are in order. Of several blocks
/// that only read an element, it remembers one.
class RaceFinder {
 public:
  struct Mark {
    const Site* site = nullptr;
    std::uint32_t block = 0;
    std::uint32_t time = 0;  ///< How many events came before it.
  };

  /// Notes an access to the element that has the number `cell`. Gives an earlier access that it races with.
  std::optional<Mark> visit(std::uintptr_t cell, const Site& site, std::uint32_t block);

 private:
  /// An acquire or a release. Whoever reaches it from an acquire of their own comes after all that its block did before
  /// it. Event 0 stands for none.
  struct Event {
    std::uint32_t block = 0;
    std::array<std::uint32_t, 2> causes{};
    std::optional<std::uint32_t> reached_by;
  };
  struct Cell {
    std::array<Mark, 4> marks;  // By kind.
    std::uint32_t release = 0;  // What an acquire of it reads.
  };
  static constexpr std::uintptr_t page_cells = 256;

  std::uint32_t add_event(std::uint32_t other_cause);
  bool follows(const Mark& mark);

  std::unordered_map<std::uintptr_t, std::array<Cell, page_cells>> pages_;
  std::vector<Event> events_{1};

  // Of the block that runs. Its causes are searched, from the latest back, only as far as a question needs.
  std::uint32_t block_ = 0;
  std::uint32_t acquired_ = 0;
  std::priority_queue<std::uint32_t> unsearched_;
  std::unordered_map<std::uint32_t, std::uint32_t> latest_reached_;  // By block.
};

}  // namespace tegula::cpu
