// Who holds which pages of the KV cache.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <span>
#include <vector>

#include "llm/engine/chunks.h"
#include "tegula/tensor.h"
#include "tegula/tokenizer.h"

namespace tegula::llm {

/// What the states that are not histories held at some point of a text.
using Snapshot = std::vector<Tensor>;

/// The prompts that were read form a tree of chunks, each with its pages. Those that no sequence uses stay until their
/// pages are needed, and then the least recently used go first.
///
/// How a step rounds depends on its shape, so a chunk serves only the prompts that are cut alike up to it.
class PagePool {
  struct Node;

 public:
  /// One sequence's pages, in the order of its text.
  class Lease {
   public:
    const std::vector<std::int32_t>& pages() const { return pages_; }
    /// How many chunks of its text are in the tree.
    std::size_t chunks() const { return chunks_; }

   private:
    friend class PagePool;
    Node* tip_ = nullptr;
    std::size_t chunks_ = 0;
    std::vector<std::int32_t> pages_;
    std::size_t shared_ = 0;  ///< So many of the first pages belong to the tree.
  };

  struct Match {
    Lease lease;
    /// How many chunks the tree has, of which the last few are of no use without a snapshot.
    std::size_t known_chunks = 0;
    /// How many tokens of the next chunk it has.
    std::int64_t further_tokens = 0;
  };

  PagePool(std::int64_t page_tokens, std::size_t max_snapshots)
      : page_tokens_(page_tokens), max_snapshots_(max_snapshots) {}
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  std::int64_t size() const { return size_; }
  std::int64_t empty_pages() const { return std::ssize(empty_); }
  /// Those of chunks that no sequence uses.
  std::int64_t idle_pages() const { return idle_pages_; }
  void grow(std::int64_t size);

  /// The longest start of `text` that the tree has, without the last of its `chunks`, which must run for its logits.
  Match acquire(std::span<const TokenId> text, std::span<const Chunk> chunks, bool is_long, bool needs_snapshot);
  /// Gives `lease` so many pages in all. There must be enough that are empty or idle.
  void extend(Lease& lease, std::size_t pages);
  /// Adds the next chunk of the lease's text to the tree. One that `tokens` do not fill gets no pages.
  void share(Lease& lease, std::int64_t width, std::span<const TokenId> tokens);
  void release(Lease& lease);
  void evict_idle();

  /// Null if there is none of the point after the lease's first `chunks`. Otherwise it is now the last to be dropped.
  const Snapshot* find_snapshot(const Lease& lease, std::size_t chunks);
  /// Of the point after all its chunks.
  void add_snapshot(const Lease& lease, Snapshot snapshot);
  std::vector<const Snapshot*> snapshots() const;

 private:
  struct Node {
    Node* parent = nullptr;
    std::int64_t width = 0;
    std::vector<TokenId> tokens;
    std::vector<std::int32_t> pages;
    std::vector<Node*> children;
    int users = 0;
    Snapshot snapshot;
    std::list<Node>::iterator place;  ///< In `used_` or `idle_`.
  };

  /// Makes `child` the lease's next chunk.
  void descend(Lease& lease, Node& child);
  void evict_oldest();

  std::int64_t page_tokens_;
  std::size_t max_snapshots_;
  std::int64_t size_ = 0, idle_pages_ = 0;
  std::vector<std::int32_t> empty_;
  std::array<Node, 2> roots_;  ///< Of short texts, and of long ones.
  std::list<Node> used_;
  std::list<Node> idle_;  ///< The oldest first, which puts each before its parent.
  std::deque<Node*> with_snapshots_;
};

}  // namespace tegula::llm
