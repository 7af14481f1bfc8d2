#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "llm/state.h"
#include "tegula/tensor.h"

namespace tegula::llm {

/// The tensors of the layers' states, for a batch of sequences.
///
/// A history can go back to any earlier length. A full window or a recurrent state cannot, so the cache keeps
/// snapshots of those where it is asked to.
class Cache {
 public:
  /// `states` must outlive it.
  Cache(std::span<const State> states, const Device& device, std::int64_t batch = 1);

  /// By slot, for a `Step`.
  std::span<Tensor> tensors() { return tensors_; }
  /// How many tokens each sequence has room for.
  std::int64_t capacity() const { return capacity_; }
  std::int64_t nbytes() const;
  /// Makes room for at least so many, and keeps what it holds.
  void reserve(std::int64_t capacity);
  void clear();

  /// Whether it needs no snapshot to go back from `length` tokens.
  bool can_rewind(std::int64_t length) const;
  /// Takes a snapshot, as the state after `length` tokens. The next step then works on a copy.
  void save(std::int64_t length);
  /// Drops all snapshots but these.
  void keep_only(std::span<const std::int64_t> lengths);
  /// Goes back from `length` tokens to as many as it can, up to `wanted`, and gives that number. It does no work on
  /// the device, and needs `reserve` afterwards.
  std::int64_t rewind(std::int64_t length, std::int64_t wanted);

 private:
  std::span<const State> states_;
  Device device_;
  std::int64_t batch_, capacity_ = 0;
  std::vector<Tensor> tensors_;
  /// By length. Their histories hold nothing.
  std::map<std::int64_t, std::vector<Tensor>> snapshots_;
};

}  // namespace tegula::llm
