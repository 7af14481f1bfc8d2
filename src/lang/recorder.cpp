#include "lang/recorder.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/number.h"
#include "lang/view.h"

namespace tegula::lang {
namespace {

thread_local Recorder* current_recorder = nullptr;
std::atomic<std::uint64_t> recording_count = 0;

bool is_loop(Opcode code) { return code == Opcode::for_ || code == Opcode::while_; }

std::string type_change(const Type& before, const Type& after) {
  return str("a tile must keep its type within a range, an if_ or a while_, but changes from ", to_string(before),
             " to ", to_string(after));
}

}  // namespace

Recorder::Recorder(const Target& target, Dtype index_dtype)
    : target_(target), frames_(1), serial_(++recording_count), outer_(std::exchange(current_recorder, this)) {
  call_.kernel.index_dtype = index_dtype;
  call_.kernel.grid_rank = 1;
}

Recorder::~Recorder() { current_recorder = outer_; }

Recorder& Recorder::current() {
  tegula::require(current_recorder != nullptr, "the tile language is used outside a kernel");
  current_recorder->location_is_exact_ = current_recorder->location_is_pinned_;
  return *current_recorder;
}

Recorder& Recorder::at(const Where& where) {
  const ir::Location location{where.file_name(), static_cast<int>(where.line())};
  if (current_recorder == nullptr) {
    fail(ErrorCode::invalid_argument, to_string(location), "the tile language is used outside a kernel");
  }
  if (!current_recorder->location_is_pinned_) current_recorder->location_ = location;
  current_recorder->location_is_exact_ = true;
  return *current_recorder;
}

Recorder* Recorder::owner(const Tile& tile) {
  Recorder* recorder = current_recorder;
  const bool usable =
      recorder != nullptr && tile.recording_ == recorder->serial_ && recorder->is_open(recorder->scope_of(tile));
  return usable ? recorder : nullptr;
}

void Recorder::pin(const ir::Location& location) {
  location_ = location;
  location_is_exact_ = location_is_pinned_ = true;
}

void Recorder::refuse(const std::string& message) const {
  fail(ErrorCode::invalid_argument, location_.line > 0 && !location_is_exact_ ? "near " : "", to_string(location_),
       message);
}

void Recorder::reach(std::int64_t index) {
  if (index_dtype() == int32 && (index >= int32_index_limit || index <= -int32_index_limit)) needs_wider_index_ = true;
}

Tile Recorder::declare(const Content& content) {
  variables_.push_back({content, scope(), scope().depth});
  return {serial_, static_cast<int>(variables_.size()) - 1};
}

Tile Recorder::number_argument(int place, Dtype held) {
  const Value value = emit_outermost(Opcode::parameter,
                                     is_floating(held) ? float_dtype_
                                     : held == bool_   ? bool_
                                                       : index_dtype(),
                                     {});
  numbers_->note_argument(value, place);
  return declare({.value = value, .weak = true});
}

Tile Recorder::result(Value value, Opcode code, Dtype dtype, std::span<const Content> operands) {
  if (dtype == uint64 || !std::ranges::all_of(operands, &Content::is_number)) return tile(value);
  std::vector<Numbers::Source> sources;
  for (const Content& operand : operands) {
    sources.push_back({operand.value, operand.value == Value{} ? operand.number : std::nullopt});
  }
  numbers_->note_result(value, code, dtype, std::move(sources));
  return declare({.value = value, .weak = true});
}

Recorder::Variable& Recorder::capture(int variable) {
  Variable& captured = variables_[variable];
  Content& content = captured.content;
  while (captured.depth < scope().depth) {
    Frame& frame = frames_[++captured.depth];
    const Content outside = content;
    if (is_loop(frame.owner)) content.value = new_value(content.number ? Type{} : type(content.value));
    frame.captures[variable] = {outside, content.value};
  }
  return captured;
}

Recorder::Content Recorder::read(const Tile& tile) {
  require(tile.recording_ == serial_, "a tile is used outside the kernel that made it");
  require(is_open(scope_of(tile)),
          "a tile is used after the end of the region that made it; assign it to a tile declared before the region");
  return capture(tile.variable_).content;
}

std::optional<Value> Recorder::conform(const Content& content, const Type& type) {
  const bool adapts = content.number || (content.weak && is_floating(dtype(content)));
  const bool agrees = adapts ? kind(dtype(content)) <= kind(type.dtype) : dtype(content) == type.dtype;
  const Shape from = shape(content);
  if (!agrees || !(from.empty() || from == type.shape)) return std::nullopt;
  return broadcast(exact_value(content, type.dtype), type.shape);
}

void Recorder::assign(Tile& tile, const Content& content) {
  if (owner(tile) != this) {
    const Tile fresh = declare(content);
    tile.recording_ = fresh.recording_;
    tile.variable_ = fresh.variable_;
    return;
  }
  Variable& variable = capture(tile.variable_);
  if (variable.home.depth == scope().depth) {
    variable.content = content;
    return;
  }
  require(frames_.back().owner != Opcode::reduce, "a combiner may not assign to a tile from outside it");
  Type kept{dtype(variable.content), shape(variable.content)};
  // A plain number has a kind but no width, so the first tile assigned in its place gives it one.
  if (variable.content.number && !content.number && kind(kept.dtype) == kind(dtype(content))) {
    kept.dtype = dtype(content);
  }
  // A weak float64 gives way to the float32 that it meets, and must then come back.
  const bool widens = variable.content.weak && kept.dtype == float64 && dtype(content) == float32;
  const std::optional<Value> value = conform(widens ? Content{this->value(content, float64)} : content, kept);
  if (!value) refuse(type_change(kept, {dtype(content), shape(content)}));
  variable.content = {*value};
}

void Recorder::forget(const Tile& tile) noexcept {
  const Variable& variable = variables_[tile.variable_];
  for (int depth = variable.home.depth + 1; depth <= variable.depth; ++depth) frames_[depth].lost_capture = true;
}

View Recorder::view(ViewState state) { return View(std::make_shared<const ViewState>(std::move(state))); }

const Recorder::ViewState& Recorder::read(const View& view) const {
  require(view.state_ != nullptr && view.state_->recording == serial_,
          "a view is used outside the kernel that made it");
  require(is_open(view.state_->scope), "a view is used after the end of the region that made it");
  return *view.state_;
}

Dtype Recorder::dtype(const Content& content) const {
  if (!content.number) return call_.kernel.type(content.value).dtype;
  const Dtype held = content.number->dtype();
  if (is_floating(held)) return float_dtype_;
  return held != bool_ && holds(index_dtype(), *content.number) ? index_dtype() : held;
}

Shape Recorder::shape(const Content& content) const {
  return content.number ? Shape{} : call_.kernel.type(content.value).shape;
}

Value Recorder::value(const Content& content, Dtype dtype) {
  if (content.number && content.value == Value{}) return constant(*content.number, dtype);
  if (!content.number && this->dtype(content) == dtype) return content.value;
  return emit(Opcode::cast, {content.value}, {dtype, shape(content)});
}

Value Recorder::value(const Tile& tile) {
  const Content content = read(tile);
  return value(content, dtype(content));
}

Value Recorder::rounded_value(const Tile& tile, Dtype dtype) {
  const Content content = read(tile);
  return content.weak ? emit(Opcode::cast, {content.value}, {dtype}) : value(content, dtype);
}

Value Recorder::exact_value(const Content& content, Dtype dtype) {
  if (const auto& number = content.number; number && !holds(dtype, *number)) {
    refuse(str("the number ", integer_text(*number), " does not fit in ", dtype));
  }
  return value(content, dtype);
}

Value Recorder::constant(Scalar number, Dtype dtype) {
  return emit(Opcode::constant, {}, {dtype}, {static_cast<std::int64_t>(to_bits(number, dtype))});
}

Value Recorder::broadcast(Value value, const Shape& shape) {
  if (call_.kernel.type(value).shape == shape) return value;
  Type from = type(value);
  const bool fits =
      from.shape.size() <= shape.size() && std::equal(from.shape.rbegin(), from.shape.rend(), shape.rbegin(),
                                                      [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; });
  require(fits, "a tile of shape ", from.shape, " does not broadcast to ", shape);
  if (!from.shape.empty() && from.shape.size() < shape.size()) {
    from.shape.insert(from.shape.begin(), shape.size() - from.shape.size(), 1);
    value = emit(Opcode::reshape, {value}, from);
  }
  return emit(Opcode::broadcast, {value}, {from.dtype, shape});
}

void Recorder::append(ir::Op op) {
  Frame& frame = frames_.back();
  if (frame.owner == Opcode::reduce) {
    require(op.code == Opcode::constant || is_elementwise(op.code), "a combiner may use only elementwise maths");
    require(std::ranges::all_of(op.operands, [&](Value operand) { return operand.id >= frame.first_value; }),
            "a combiner may use only its arguments and plain numbers");
  }
  if (op.location.line == 0) op.location = location_;
  frame.region.ops.push_back(std::move(op));
}

Value Recorder::emit(Opcode code, std::vector<Value> operands, Type type, std::vector<std::int64_t> attributes) {
  const Value result = new_value(std::move(type));
  append({code, std::move(operands), {result}, std::move(attributes)});
  return result;
}

Value Recorder::emit_outermost(Opcode code, Dtype dtype, std::vector<std::int64_t> attributes) {
  require(frames_.back().owner != Opcode::reduce, "a combiner may use only its arguments and plain numbers");
  const Value result = new_value({dtype});
  frames_.front().region.ops.push_back({code, {}, {result}, std::move(attributes), {}, {}, location_});
  return result;
}

bool Recorder::is_open(Scope scope) const {
  return scope.depth < std::ssize(frames_) && frames_[scope.depth].serial == scope.serial;
}

Scope Recorder::scope_of(const Tile& tile) const { return variables_[tile.variable_].home; }

Scope Recorder::open(Opcode owner) {
  require(frames_.back().owner != Opcode::reduce, "a combiner may use only elementwise maths");
  frames_.push_back({owner, location_, frame_count_++, static_cast<int>(call_.kernel.types.size())});
  return scope();
}

void Recorder::require_innermost(Scope scope) {
  if (scope.serial == frames_.back().serial) return;
  location_ = frames_.back().location;
  location_is_exact_ = true;
  refuse("this region was left before its end, by break, return or an exception; use if_ or while_ to stop early");
}

Recorder::Frame Recorder::close(Scope scope) {
  require_innermost(scope);
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  for (auto& [index, capture] : frame.captures) {
    Variable& variable = variables_[index];
    capture.exit = std::exchange(variable.content, capture.outside).value;
    --variable.depth;
  }
  location_ = frame.location;
  location_is_exact_ = true;
  require(
      !frame.lost_capture || !is_loop(frame.owner),
      "this loop destroys a tile from outside it, as replacing or growing a container does; assign to the elements");
  return frame;
}

void Recorder::finish(ir::Op op, std::vector<Frame> frames) {
  std::map<int, Type> carried;
  for (const Frame& frame : frames) {
    for (const auto& [variable, capture] : frame.captures) {
      if (capture.exit == capture.entry) continue;
      const Type& kept = carried.try_emplace(variable, type(capture.exit)).first->second;
      if (kept != type(capture.exit)) refuse(type_change(kept, type(capture.exit)));
    }
  }

  const bool loops = is_loop(op.code);
  for (const auto& [variable, type] : carried) {
    Content& content = variables_[variable].content;
    const Value initial = exact_value(content, type.dtype);
    if (loops) op.operands.push_back(initial);
    for (Frame& frame : frames) {
      Capture capture;
      if (const auto found = frame.captures.extract(variable)) capture = found.mapped();
      Value entry = initial;
      if (loops) {
        entry = capture.entry != Value{} ? capture.entry : new_value({});
        call_.kernel.types[entry.id] = type;
        frame.region.arguments.push_back(entry);
      }
      frame.region.yields.push_back(capture.exit != capture.entry ? capture.exit : entry);
    }
    content = {op.results.emplace_back(new_value(type))};
  }

  for (Frame& frame : frames) {
    for (const auto& [variable, capture] : frame.captures) {
      if (!loops) break;
      auto [value, number, weak] = capture.outside;
      if (number && value == Value{}) {
        // At its full width, so that each of its uses rounds it once.
        value = constant(*number, number->dtype());
        numbers_->note_literal(value, *number);
      }
      unchanged_[capture.entry] = value;
    }
    op.regions.push_back(std::move(frame.region));
  }
  append(std::move(op));
}

Value Recorder::resolve_stand_in(Value value) const {
  const auto found = unchanged_.find(value);
  return found == unchanged_.end() ? value : resolve_stand_in(found->second);
}

Call Recorder::take_call() {
  require_innermost({});
  call_.kernel.body = std::move(frames_.front().region);
  const auto resolve = [&](Value value) { return resolve_stand_in(value); };
  walk_mutable(call_.kernel.body, [&](ir::Op& op) {
    std::ranges::transform(op.operands, op.operands.begin(), resolve);
    for (ir::Region& inner : op.regions) std::ranges::transform(inner.yields, inner.yields.begin(), resolve);
  });
  if (!numbers_->settle(call_, resolve)) reach(int32_index_limit);
  return std::move(call_);
}

}  // namespace tegula::lang
