#include "codegen/lower/order_epilogue.h"

#include <algorithm>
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

}  // namespace

void order_epilogue(Program& program) { order_after_products(program.body); }

}  // namespace tegula::codegen
