#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "llm/engine/chunks.h"
#include "llm/engine/page_pool.h"
#include "llm/layers/decoder.h"
#include "tegula/jit.h"

namespace tegula::llm {

/// As in `EngineOptions`.
struct CacheLimits {
  std::int64_t context = 0;
  std::optional<std::int64_t> tokens;
  std::int64_t sequences = 1;
};

/// The tensors of the layers' states, and who holds which part of them.
///
/// Histories lie in pages. A window or a recurrent state has a row for each sequence, and cannot go back to an earlier
/// token, so the cache keeps snapshots of those where a later prompt is likely to go on. With one sequence at a time,
/// the pages lie in the order of its text, and steps need no table.
///
/// After an error it is of no further use.
class Cache {
 public:
  /// What one sequence holds.
  struct Lease {
    PagePool::Lease pages;
    std::int32_t row = 0;
    /// Of the text that it had when it was admitted.
    std::int64_t length = 0, cached_tokens = 0;
    std::vector<Chunk> chunks;
    bool is_long = false;
    std::size_t next_chunk = 0;
    /// The chunks before which there are to be snapshots.
    std::set<std::size_t> snapshots;

    bool is_read() const { return next_chunk == chunks.size(); }
  };

  /// `decoder` must outlive it. It does no work on the device yet.
  Cache(const Decoder& decoder, JitCache programs, const CacheLimits& limits);

  /// By slot, for a `Step`.
  std::span<const State> states() const { return states_; }
  std::span<Tensor> tensors() { return tensors_; }
  bool is_paged() const { return limits_.sequences > 1; }
  const Chunking& chunking() const { return chunking_; }
  std::int64_t page_tokens() const { return page_tokens_; }
  const PagePool& pool() const { return pool_; }
  std::int64_t nbytes() const;
  /// The `Batch::span` of a step that ends at `length`. There are few, since each has programs of its own.
  std::int64_t span_for(std::int64_t length) const;

  /// Allocates the pages that the limits fix, if they do.
  void preallocate();
  /// Room for `text`, with as much of it in place as the cache has. These two fail only for want of what other
  /// sequences hold.
  std::optional<Lease> admit(std::span<const TokenId> text);
  bool extend(Lease& lease, std::int64_t length) { return make_room(lease, length, 0); }
  void release(Lease& lease);

  /// To be called around the step for a lease's next chunk.
  void begin_chunk(const Lease& lease);
  void end_chunk(Lease& lease, std::span<const TokenId> text);

  /// Within a program: `tensors` with only this `row` [1] of each state that has rows, and the reverse.
  std::vector<Tensor> take_row(const Tensor& row) const;
  void put_row(const std::vector<Tensor>& taken, const Tensor& row);

 private:
  struct Size {
    std::int64_t pages = 0, rows = 0, span = 0;

    friend bool operator==(const Size&, const Size&) = default;
  };

  Shape shape_of(const State& state, const Size& size) const;
  std::int64_t nbytes(const Size& size) const;
  /// Whether the device has room to grow to `size` and still run a step. Nothing if it does not tell.
  std::optional<bool> fits(const Size& size) const;
  void resize(const Size& size);
  /// The number of pages to grow to, if so many more are `wanted` than are empty.
  std::int64_t pages_for(std::int64_t wanted, bool is_alone) const;
  /// Leaves at least `spare` pages for the other sequences.
  bool make_room(Lease& lease, std::int64_t length, std::int64_t spare);

  /// Whether a sequence of `length` can go back to any token without a snapshot.
  bool can_rewind(std::int64_t length) const;
  std::vector<Tensor*> row_tensors();
  /// Without a snapshot, to the start of a text.
  void restore(std::int32_t row, const Snapshot* snapshot);

  const Decoder* decoder_;
  JitCache programs_;
  CacheLimits limits_;
  Chunking chunking_;
  std::int64_t page_tokens_;
  std::vector<State> states_;
  std::vector<Tensor> tensors_;
  Size size_;
  PagePool pool_;
  std::set<std::int32_t> rows_;  ///< Those that are held.
  std::int64_t reached_ = 0;     ///< The furthest that the latest sequence may have come.
};

}  // namespace tegula::llm
