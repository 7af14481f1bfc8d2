#include "lang/builder.h"

#include <algorithm>

namespace tegula::ir {

Builder::Builder(Kernel& kernel) : kernel_(kernel), facts_(kernel.types.size()), frames_(1) {}

const Op* Builder::definition(Value value, Opcode code) const {
  const Node* node = facts_[value.id].node;
  return node != nullptr && node->op.code == code ? &node->op : nullptr;
}

std::optional<Value> Builder::uniform(Value value) const {
  if (const Op* broadcast = definition(value, Opcode::broadcast)) value = broadcast->operands[0];
  return type(value).shape.empty() ? std::optional(value) : std::nullopt;
}

std::optional<std::uint64_t> Builder::bits(Value value) const {
  const Op* constant = definition(uniform(value).value_or(value), Opcode::constant);
  if (constant == nullptr) return std::nullopt;
  return static_cast<std::uint64_t>(constant->attributes[0]);
}

Value Builder::add(Op op) {
  location_ = op.location;
  if (const auto simpler = is_elementwise(op.code) ? rewrite_elementwise(*this, op) : rewrite_shaping(*this, op)) {
    return *simpler;
  }
  if (!is_shareable(op)) return place(std::move(op)).op.result();
  const Node*& known = shared_[hash(op)];
  if (known == nullptr || !can_stand_for(*known, op)) known = &place(std::move(op));
  return known->op.result();
}

void Builder::append(Op op) { place(std::move(op)); }

Value Builder::emit(Opcode code, std::vector<Value> operands, Type type, std::vector<std::int64_t> attributes) {
  const Value result = kernel_.new_value(std::move(type));
  facts_.emplace_back();
  return add({code, std::move(operands), {result}, std::move(attributes), {}, {}, location_});
}

Value Builder::constant(std::uint64_t bits, Type type) {
  const Value scalar = emit(Opcode::constant, {}, {type.dtype}, {static_cast<std::int64_t>(bits)});
  return type.shape.empty() ? scalar : emit(Opcode::broadcast, {scalar}, std::move(type));
}

void Builder::open(Opcode owner, const std::vector<Value>& arguments) {
  frames_.push_back({owner, frame_count_++});
  for (const Value argument : arguments) facts_[argument.id] = {.floor = depth()};
}

std::vector<Op> Builder::close() {
  std::vector<Op> ops;
  ops.reserve(frames_.back().nodes.size());
  for (Node* node : frames_.back().nodes) {
    if (node->depth == depth()) ops.push_back(std::move(node->op));
  }
  frames_.pop_back();
  return ops;
}

bool Builder::is_shareable(const Op& op) const {
  if (op.code == Opcode::load) return !kernel_.buffers[op.attributes[0]].writable;
  return op.regions.empty() && effects(op.code).pure();
}

bool Builder::is_inflated(const Op& op) const {
  if (op.code == Opcode::broadcast || op.code == Opcode::iota) return true;
  return !op.operands.empty() && !type(op.result()).shape.empty() &&
         std::ranges::all_of(op.operands, [&](Value operand) { return facts_[operand.id].inflated; });
}

std::uint64_t Builder::hash(const Op& op) const {
  std::uint64_t state = 0;
  const auto mix = [&](auto word) {
    state = (state + static_cast<std::uint64_t>(word) + 1) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
  };
  mix(op.code);
  mix(type(op.result()).dtype);
  mix(has_combiner(frames_.back().owner) ? frames_.back().serial : 0);
  for (const std::int64_t extent : type(op.result()).shape) mix(extent);
  for (const Value operand : op.operands) mix(operand.id);
  for (const std::int64_t attribute : op.attributes) mix(attribute);
  return state;
}

bool Builder::can_stand_for(const Node& node, const Op& op) const {
  const bool visible = has_combiner(frames_.back().owner)
                           ? node.serial == frames_.back().serial
                           : node.depth <= depth() && frames_[node.depth].serial == node.serial;
  return visible && node.op.code == op.code && node.op.operands == op.operands && node.op.attributes == op.attributes &&
         type(node.op.result()) == type(op.result());
}

// A scalar costs so little that it is computed before a loop even if only a branch within the loop needs it.
int Builder::best_depth(const Op& op, int floor) const {
  const bool scalar = std::ranges::all_of(op.operands, [&](Value operand) { return type(operand).shape.empty(); });
  if (scalar && op.operands.empty()) return floor;
  int best = depth();
  for (int inner = depth(); inner > floor; --inner) {
    if (frames_[inner].owner != Opcode::if_) {
      best = inner - 1;
    } else if (!scalar) {
      break;
    }
  }
  return best;
}

void Builder::move_to(Node& node, int depth) {
  for (const Value operand : node.op.operands) {
    Node* source = facts_[operand.id].node;
    if (source != nullptr && source->depth > depth) move_to(*source, depth);
  }
  node.depth = depth;
  node.serial = frames_[depth].serial;
  frames_[depth].nodes.push_back(&node);
}

Builder::Node& Builder::place(Op op) {
  Node& node = nodes_.emplace_back(Node{std::move(op)});
  // A combiner uses nothing from outside, so only its operands tie a reduction to a region.
  const bool movable = effects(node.op.code).pure() && !has_combiner(frames_.back().owner) &&
                       (node.op.regions.empty() || has_combiner(node.op.code));
  Facts facts{.node = &node, .floor = movable ? 0 : depth(), .inflated = movable && is_inflated(node.op)};
  for (const Value operand : node.op.operands) facts.floor = std::max(facts.floor, facts_[operand.id].floor);
  move_to(node, facts.inflated ? depth() : best_depth(node.op, facts.floor));
  for (const Value result : node.op.results) facts_[result.id] = facts;
  return node;
}

}  // namespace tegula::ir
