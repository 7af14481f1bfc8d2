#pragma once

#include <cstdint>
#include <span>

#include "llm/engine/cache.h"
#include "llm/engine/sampling.h"
#include "llm/engine/sequence.h"

namespace tegula::llm {

/// Enqueues steps. It has few programs, since widths, spans and the sizes of batches are all powers of two. After an
/// error it is of no further use.
class Runner {
 public:
  /// `decoder` must outlive it. Runners of one decoder may share `programs`.
  Runner(const Decoder& decoder, const JitCache& programs, const CacheLimits& limits)
      : decoder_(&decoder), programs_(programs), cache_(decoder, programs, limits), adjustments_(decoder) {}

  Cache& cache() { return cache_; }

  /// Gives `sequence` a lease, if there is room.
  bool admit(Sequence& sequence);
  /// Runs its next chunk, always alone, so that what the cache keeps does not depend on the batch. After the last, the
  /// result is the log of one step, and otherwise something to wait for.
  Tensor read_chunk(Sequence& sequence);
  /// Adds so many tokens to each, with no word from the host in between, and gives their log. The leases must have
  /// room, and be all long or all short.
  Tensor decode(std::span<Sequence* const> batch, std::int64_t steps);
  /// The program of a step of `decode`.
  Explanation explain(Sequence& sequence, const ExplainOptions& options);

 private:
  class Pass;

  const Decoder* decoder_;
  JitCache programs_;
  Cache cache_;
  Adjustments adjustments_;
};

}  // namespace tegula::llm
