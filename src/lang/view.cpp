// A kernel's arguments: what it specialises on, and the views that it takes of them.
#include "lang/view.h"

#include <algorithm>
#include <cstdlib>

#include "core/bits.h"
#include "core/extent.h"
#include "lang/arguments.h"

namespace tegula::lang {
namespace {

using State = Recorder::ViewState;

constexpr int vector_bytes = 16;
constexpr int word_bytes = 4;
/// A binding starts on a multiple of this, so up to that many bytes before the argument.
constexpr std::int64_t binding_alignment = 256;

Value pass(Recorder& recorder, Scalar value, Dtype dtype, std::int64_t divisor = 1) {
  Call& call = recorder.call();
  const Value result = recorder.emit_outermost(Opcode::parameter, dtype, {std::ssize(call.scalars), divisor});
  call.kernel.scalars.push_back(dtype);
  call.scalars.push_back(to_bits(value, dtype));
  return result;
}

Value pass_index(Recorder& recorder, std::int64_t value, std::int64_t divisor = 1) {
  recorder.reach(value);
  return pass(recorder, value, recorder.index_dtype(), divisor);
}

/// Elements from the lowest address to the highest.
std::int64_t span(const Operand& operand) {
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.shape[axis] == 0) return 0;
    elements += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  }
  return elements;
}

/// Nothing is reached through the stride of an axis of one element, so it gets the stride that most arrays have there.
Operand with_usual_strides(Operand operand) {
  const std::int64_t beyond = round_up(std::max<std::int64_t>(span(operand), 1), vector_bytes);
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.shape[axis] <= 1) operand.strides[axis] = axis + 1 == operand.shape.size() ? 1 : beyond;
  }
  return operand;
}

/// Each class is another kernel, so only elements shorter than a word have any between a vector's and their own.
int alignment_of(const Operand& operand) {
  const int size = itemsize(operand.dtype);
  for (int bytes = vector_bytes; bytes >= (size < word_bytes ? word_bytes : vector_bytes); bytes /= 2) {
    const auto divides = [&](std::int64_t n) { return n * size % bytes == 0; };
    const auto keeps = [&](std::int64_t stride) { return stride == 1 || divides(stride); };
    if (divides(operand.offset) && std::ranges::all_of(operand.strides, keeps)) return bytes;
  }
  return size;
}

void pass_axis(Recorder& recorder, State& view, std::size_t axis) {
  const std::int64_t size = view.whole.shape[axis];
  const std::int64_t stride = view.whole.strides[axis];
  const std::int64_t divisor = std::max(view.alignment / itemsize(view.whole.dtype), 1);
  view.axes[axis].size = pass_index(recorder, size, stride == 1 && size % divisor == 0 ? divisor : 1);
  view.axes[axis].stride = stride == 0 || stride == 1
                               ? recorder.emit_outermost(Opcode::constant, recorder.index_dtype(), {stride})
                               : pass_index(recorder, stride, divisor);
}

View add_buffer(Recorder& recorder, const Operand& operand) {
  Call& call = recorder.call();
  State view{.recording = recorder.serial(),
             .buffer = static_cast<int>(call.buffers.size()),
             .whole = with_usual_strides(operand),
             .offset = recorder.emit_outermost(Opcode::constant, recorder.index_dtype(), {0}),
             .axes = std::vector<State::Axis>(operand.shape.size())};
  view.alignment = alignment_of(view.whole);
  for (std::size_t axis = 0; axis < view.axes.size(); ++axis) pass_axis(recorder, view, axis);
  recorder.reach(span(operand));

  const std::int64_t bytes = span(operand) * itemsize(operand.dtype) + binding_alignment;
  call.buffers.push_back(operand);
  call.kernel.buffers.push_back(
      {.alignment = view.alignment,
       .bindings = static_cast<int>((bytes - 1) / recorder.target().max_binding_bytes + 1),
       .ascending = std::ranges::none_of(view.whole.strides, [](std::int64_t stride) { return stride < 0; })});
  return Recorder::view(std::move(view));
}

View bind(const Operand& operand, bool writable) {
  Recorder& recorder = Recorder::current();
  recorder.require(operand.shape.size() == operand.strides.size() &&
                       std::ranges::all_of(operand.shape, [](std::int64_t size) { return size >= 0; }),
                   "an operand cannot have shape ", operand.shape, " and strides ", operand.strides);
  Call& call = recorder.call();
  const auto buffer = static_cast<std::size_t>(std::ranges::find(call.buffers, operand) - call.buffers.begin());
  if (buffer == call.buffers.size()) recorder.bound_views().push_back(add_buffer(recorder, operand));
  if (writable) call.kernel.buffers[buffer].writable = true;
  State view = recorder.read(recorder.bound_views()[buffer]);
  view.writable = writable;
  return Recorder::view(std::move(view));
}

/// `whole` in elements of `dtype`, whose size differs.
Operand rescaled(const Recorder& recorder, Operand whole, Dtype dtype) {
  const int from = itemsize(whole.dtype);
  const int to = itemsize(dtype);
  const auto rescale = [&](std::int64_t& count, const char* what) {
    recorder.require(count * from % to == 0, "reinterpret: ", what, " of ", count * from,
                     " bytes is not a whole number of ", dtype);
    count = count * from / to;
  };
  rescale(whole.offset, "an offset");
  rescale(whole.shape.back(), "a last axis");
  for (std::int64_t& stride : std::span(whole.strides).first(whole.strides.size() - 1)) rescale(stride, "a stride");
  whole.dtype = dtype;
  return whole;
}

}  // namespace

View input(const Operand& operand) { return bind(operand, false); }

View output(const Operand& operand) { return bind(operand, true); }

Tile parameter(Scalar value, Dtype dtype) {
  Recorder& recorder = Recorder::current();
  return recorder.tile(pass(recorder, value, dtype));
}

Tile index_parameter(std::int64_t value) {
  Recorder& recorder = Recorder::current();
  return recorder.tile(pass_index(recorder, value));
}

Dtype View::dtype() const { return Recorder::current().read(*this).whole.dtype; }

int View::ndim() const { return static_cast<int>(Recorder::current().read(*this).rank()); }

Tile View::shape(int axis) const {
  Recorder& recorder = Recorder::current();
  const State& view = recorder.read(*this);
  return recorder.tile(view.axes[view.hidden + resolve_axis(recorder, "shape", axis, view.rank())].size);
}

View View::operator[](const Tile& index) const {
  Recorder& recorder = Recorder::current();
  State view = recorder.read(*this);
  recorder.require(view.rank() > 0, "a view of rank 0 has no axis to index");
  view.axes[view.hidden++].position = index_value(recorder, "a view's index", index);
  view.scope = recorder.scope();
  return Recorder::view(std::move(view));
}

View View::narrow(int axis, const Tile& start, const Tile& extent, const Tile& step, Where where) const {
  Recorder& recorder = Recorder::at(where);
  State view = recorder.read(*this);
  State::Axis& cut = view.axes[view.hidden + resolve_axis(recorder, "narrow", axis, view.rank())];
  recorder.require(known_integer(recorder, start).value_or(0) >= 0, "narrow: the start must be at least 0");
  recorder.require(known_integer(recorder, step).value_or(1) >= 1, "narrow: the step must be at least 1");
  const Tile first = recorder.tile(index_value(recorder, "narrow: the start", start));
  const Tile wanted = recorder.tile(index_value(recorder, "narrow: the extent", extent));
  const Tile apart = recorder.tile(index_value(recorder, "narrow: the step", step));
  const Tile stride = recorder.tile(cut.stride);

  const bool stepped = known_integer(recorder, step) != 1;
  Tile held = recorder.tile(cut.size) - first;
  if (stepped) held = lang::where(held > 0 && apart > 0, (held - 1) / apart + 1, 0);
  cut.size = recorder.value(lang::where(first < 0, 0, maximum(minimum(wanted, held), 0)));
  cut.stride = recorder.value(stride * apart);
  cut.narrowed = true;
  cut.asked = known_integer(recorder, extent);
  cut.stepped = cut.stepped || stepped;
  view.offset = recorder.value(recorder.tile(view.offset) + first * stride);
  view.scope = recorder.scope();
  return Recorder::view(std::move(view));
}

View View::reinterpret(Dtype dtype, Where where) const {
  Recorder& recorder = Recorder::at(where);
  State view = recorder.read(*this);
  const int from = itemsize(view.whole.dtype);
  const int to = itemsize(dtype);
  if (from == to) {
    view.whole.dtype = dtype;
    return Recorder::view(std::move(view));
  }
  recorder.require(view.rank() > 0 && view.whole.strides.back() == 1 && !view.axes.back().stepped, "reinterpret: from ",
                   view.whole.dtype, " to ", dtype, " needs a last axis of stride 1");
  view.whole = rescaled(recorder, view.whole, dtype);
  view.alignment = std::min(view.alignment, alignment_of(view.whole));
  recorder.reach(span(view.whole));
  int& alignment = recorder.call().kernel.buffers[view.buffer].alignment;
  alignment = std::max(alignment, to);

  const auto rescale = [&](Value& count) {
    count = recorder.value(from > to ? recorder.tile(count) * (from / to) : recorder.tile(count) / (to / from));
  };
  if (to > from && view.axes.back().narrowed) {
    check(recorder.tile(view.offset) % (to / from) == 0,
          str("reinterpret: a view that starts at element {} is not aligned for ", dtype), {recorder.tile(view.offset)},
          where);
  }
  for (std::size_t axis = 0; axis < view.axes.size(); ++axis) {
    State::Axis& scaled = view.axes[axis];
    if (scaled.narrowed) {
      rescale(axis + 1 == view.axes.size() ? scaled.size : scaled.stride);
      if (axis + 1 == view.axes.size() && scaled.asked) scaled.asked = *scaled.asked * from / to;
    } else {
      pass_axis(recorder, view, axis);
    }
  }
  if (std::ranges::any_of(view.axes, &State::Axis::narrowed)) {
    rescale(view.offset);
    view.scope = recorder.scope();
  }
  return Recorder::view(std::move(view));
}

}  // namespace tegula::lang
