// The state of one thread as it runs the blocks of a launch, and the steps that work on it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "device/cpu/strided.h"

namespace tegula::cpu {

/// Holds a scalar, or where a tile's elements are. A tile that repeats one scalar is that scalar's register.
struct Register {
  int index = -1;
  bool scalar = true;

  friend bool operator==(const Register&, const Register&) = default;
};

/// A tile's register, and the scratch memory that holds the tile densely.
struct Home {
  int index = -1;
  std::int64_t offset = 0;
  Axes strides{};
};

/// An argument of a launch.
struct Memory {
  std::byte* origin = nullptr;
  bool constant = false;  ///< Nothing in the launch writes it, so a load need not copy.
};

/// A `check` that did not hold.
struct Failure {
  const std::string* message = nullptr;
  std::array<std::int64_t, 2> values{};
};

struct Frame {
  std::uint64_t* scalars = nullptr;  ///< Each in the first bytes of its word.
  Strided* tiles = nullptr;
  std::byte* scratch = nullptr;
  std::byte* work = nullptr;  ///< `work_bytes` of it.
  const Memory* memories = nullptr;
  Failure failure;  ///< The first.

  std::byte* scalar(int index) const { return reinterpret_cast<std::byte*>(scalars + index); }

  bool truth(int index) const { return element<std::uint8_t>(scalar(index)) != 0; }

  Strided view(Register source) const {
    return source.scalar ? Strided{scalar(source.index), {}} : tiles[source.index];
  }
  /// Points the register at its own memory, for the caller to fill.
  const Strided& settle(const Home& home) const { return tiles[home.index] = {scratch + home.offset, home.strides}; }
};

/// Work on whole tiles, or a run of operations on scalars.
using Step = std::function<void(Frame&)>;
using Steps = std::vector<Step>;

inline void run(const Steps& steps, Frame& frame) {
  for (const Step& step : steps) step(frame);
}

}  // namespace tegula::cpu
