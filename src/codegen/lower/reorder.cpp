#include "codegen/lower/reorder.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

namespace tegula::codegen {
namespace {

bool is_pure(Kind kind) {
  return kind == Kind::constant || kind == Kind::compute || (kind >= Kind::pack && kind <= Kind::split);
}

bool multiplies(const Instruction& it) {
  bool found = false;
  for (const Block& block : it.blocks)
    walk(block, [&](const Instruction& inner) { found |= inner.kind == Kind::mma_async; });
  return found;
}

/// Holds instructions back until something needs them. The device's compiler moves loads up again, as far as it has
/// registers.
class Sinker {
 public:
  explicit Sinker(Block& out) : out_(out) {}

  void add(Instruction it) {
    if (is_pure(it.kind) || it.kind == Kind::load_global) {
      for (const Reg result : it.results) places_[result] = held_.size();
      if (it.kind == Kind::load_global) loads_.push_back(held_.size());
      held_.emplace_back(std::move(it));
      return;
    }
    release_arguments(it);
    for (const Block& block : it.blocks) walk(block, [&](const Instruction& inner) { release_arguments(inner); });
    // No load passes what may have effects.
    if (it.results.empty() || it.kind >= Kind::load_global) {
      for (const std::size_t load : std::exchange(loads_, {})) release(load);
    }
    out_.push_back(std::move(it));
  }

 private:
  void release_arguments(const Instruction& it) {
    for (const Reg argument : it.arguments) {
      if (const auto found = places_.find(argument); found != places_.end()) release(found->second);
    }
  }

  void release(std::size_t place) {
    std::optional<Instruction> it = std::exchange(held_[place], std::nullopt);
    if (!it) return;
    release_arguments(*it);
    out_.push_back(*std::move(it));
  }

  Block& out_;
  std::vector<std::optional<Instruction>> held_;
  std::map<Reg, std::size_t> places_;  // In `held_`.
  std::vector<std::size_t> loads_;
};

void order_after_products(Block& block) {
  for (Instruction& it : block) std::ranges::for_each(it.blocks, order_after_products);
  const auto last = std::ranges::find_if(
      block.rbegin(), block.rend(), [](const Instruction& it) { return it.kind == Kind::mma_async || multiplies(it); });
  if (last == block.rend() || last->kind != Kind::loop) return;
  Block epilogue(std::make_move_iterator(last.base()), std::make_move_iterator(block.end()));
  block.erase(last.base(), block.end());
  Sinker sinker(block);
  for (Instruction& it : epilogue) sinker.add(std::move(it));
}

void move_copies(Block& body) {
  // Fewer products than this would not cover the copies, and wait for memory anyway.
  constexpr int least_products = 32;
  const auto copies = [](const Instruction& it) { return it.kind == Kind::copy_async || it.kind == Kind::copy_commit; };
  const auto may_be_passed = [&](const Instruction& it) {
    return is_pure(it.kind) || (it.kind >= Kind::variable && it.kind <= Kind::assign) || copies(it) ||
           it.kind == Kind::load_matrices || it.kind == Kind::mma;
  };
  const auto first = std::ranges::find_if(body, copies);
  if (std::ranges::count(first, body.end(), Kind::mma, &Instruction::kind) < least_products ||
      !std::all_of(first, body.end(), may_be_passed)) {
    return;
  }
  // Reads of shared memory cannot pass the copies, so half of them stay on each side, with products to run meanwhile.
  auto loads = std::ranges::count(first, body.end(), Kind::load_matrices, &Instruction::kind) / 2;
  auto last = first;
  for (; loads > 0; ++last) loads -= last->kind == Kind::load_matrices ? 1 : 0;
  std::stable_partition(first, last, std::not_fn(copies));
}

void visit_loops(Block& block) {
  for (Instruction& it : block) {
    std::ranges::for_each(it.blocks, visit_loops);
    if (it.kind == Kind::loop) move_copies(it.blocks[0]);
  }
}

}  // namespace

void copy_under_products(Program& program) { visit_loops(program.body); }

void order_epilogue(Program& program) { order_after_products(program.body); }

}  // namespace tegula::codegen
