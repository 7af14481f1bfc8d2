#include "llm/engine/page_pool.h"

#include <algorithm>
#include <utility>

namespace tegula::llm {

void PagePool::grow(std::int64_t size) {
  for (std::int64_t page = size; page-- > size_;) empty_.push_back(static_cast<std::int32_t>(page));
  size_ = size;
}

PagePool::Match PagePool::acquire(std::span<const TokenId> text, std::span<const Chunk> chunks, bool is_long,
                                  bool needs_snapshot) {
  Match match;
  std::vector<Node*> path{&roots_[is_long]};
  for (const Chunk& chunk : chunks) {
    Node* best = nullptr;
    match.further_tokens = 0;
    for (Node* child : path.back()->children) {
      if (child->width != chunk.width) continue;
      const auto common = std::ranges::mismatch(child->tokens, text.subspan(chunk.first)).in1 - child->tokens.begin();
      if (common <= match.further_tokens) continue;
      match.further_tokens = common;
      best = child;
    }
    if (match.further_tokens < chunk.width || &chunk == &chunks.back()) break;
    path.push_back(best);
  }
  match.known_chunks = path.size() - 1;
  while (needs_snapshot && path.size() > 1 && path.back()->snapshot.empty()) {
    path.pop_back();
    match.further_tokens = 0;
  }
  match.lease.tip_ = path.front();
  for (Node* node : std::span(path).subspan(1)) {
    match.lease.pages_.insert(match.lease.pages_.end(), node->pages.begin(), node->pages.end());
    descend(match.lease, *node);
  }
  return match;
}

void PagePool::descend(Lease& lease, Node& child) {
  if (child.users++ == 0) {
    used_.splice(used_.end(), idle_, child.place);
    idle_pages_ -= std::ssize(child.pages);
  }
  lease.tip_ = &child;
  ++lease.chunks_;
  lease.shared_ += child.pages.size();
}

void PagePool::extend(Lease& lease, std::size_t pages) {
  while (lease.pages_.size() < pages) {
    while (empty_.empty()) evict_oldest();
    lease.pages_.push_back(empty_.back());
    empty_.pop_back();
  }
}

void PagePool::share(Lease& lease, std::int64_t width, std::span<const TokenId> tokens) {
  const auto own =
      std::span(lease.pages_).subspan(lease.shared_, std::ssize(tokens) < width ? 0 : width / page_tokens_);
  std::vector<Node*>& siblings = lease.tip_->children;
  const auto is_same = [&](const Node* node) {
    return node->width == width && std::ranges::equal(node->tokens, tokens);
  };
  if (const auto same = std::ranges::find_if(siblings, is_same); same != siblings.end()) {
    // Its pages have the same bits.
    empty_.insert(empty_.end(), own.begin(), own.end());
    std::ranges::copy((*same)->pages, own.begin());
    return descend(lease, **same);
  }
  Node& node = idle_.emplace_back(Node{lease.tip_, width, {tokens.begin(), tokens.end()}, {own.begin(), own.end()}});
  node.place = std::prev(idle_.end());
  idle_pages_ += std::ssize(own);
  siblings.push_back(&node);
  descend(lease, node);
}

void PagePool::release(Lease& lease) {
  const auto own = std::span(lease.pages_).subspan(lease.shared_);
  empty_.insert(empty_.end(), own.rbegin(), own.rend());
  for (Node* node = lease.tip_; node->parent != nullptr; node = node->parent) {
    if (--node->users > 0) continue;
    idle_.splice(idle_.end(), used_, node->place);
    idle_pages_ += std::ssize(node->pages);
  }
  lease = {};
}

void PagePool::evict_idle() {
  while (!idle_.empty()) evict_oldest();
}

void PagePool::evict_oldest() {
  Node& node = idle_.front();
  empty_.insert(empty_.end(), node.pages.rbegin(), node.pages.rend());
  idle_pages_ -= std::ssize(node.pages);
  std::erase(node.parent->children, &node);
  std::erase(with_snapshots_, &node);
  idle_.pop_front();
}

const Snapshot* PagePool::find_snapshot(const Lease& lease, std::size_t chunks) {
  Node* node = lease.tip_;
  for (std::size_t depth = lease.chunks_; depth > chunks; --depth) node = node->parent;
  if (std::erase(with_snapshots_, node) == 0) return nullptr;
  with_snapshots_.push_back(node);
  return &node->snapshot;
}

void PagePool::add_snapshot(const Lease& lease, Snapshot snapshot) {
  lease.tip_->snapshot = std::move(snapshot);
  with_snapshots_.push_back(lease.tip_);
  if (with_snapshots_.size() <= max_snapshots_) return;
  with_snapshots_.front()->snapshot.clear();
  with_snapshots_.pop_front();
}

std::vector<const Snapshot*> PagePool::snapshots() const {
  std::vector<const Snapshot*> all;
  all.reserve(with_snapshots_.size());
  for (const Node* node : with_snapshots_) all.push_back(&node->snapshot);
  return all;
}

}  // namespace tegula::llm
