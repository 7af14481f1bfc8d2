#include <algorithm>
#include <bit>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "lang/accumulator.h"
#include "lang/dequantization.h"
#include "lang/ir.h"

namespace tegula::ir {
namespace {

using Values = std::span<const Value>;

std::size_t arity(Opcode code) {
  if (code == Opcode::fma || code == Opcode::select) return 3;
  return code >= Opcode::add && code <= Opcode::less_equal ? 2 : 1;
}

bool takes(Opcode code, Dtype dtype) {
  if ((code >= Opcode::floor && code <= Opcode::is_nan) || code == Opcode::power || code == Opcode::fma) {
    return is_floating(dtype);
  }
  switch (code) {
    case Opcode::bit_not:
    case Opcode::bit_and:
    case Opcode::bit_or:
    case Opcode::bit_xor: return !is_floating(dtype);
    case Opcode::shift_left:
    case Opcode::shift_right: return is_integer(dtype);
    case Opcode::equal:
    case Opcode::not_equal:
    case Opcode::select:
    case Opcode::cast: return true;
    default: return dtype != bool_;
  }
}

bool is_power_of_two(std::int64_t n) { return n > 0 && std::has_single_bit(static_cast<std::uint64_t>(n)); }

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), states_(kernel.types.size(), State::unseen) {}

  void run() {
    expect(kernel_.index_dtype == int32 || kernel_.index_dtype == int64, "the index dtype must be int32 or int64");
    expect(kernel_.grid_rank >= 0 && kernel_.grid_rank <= 3, "a grid has up to three axes");
    expect(kernel_.body.arguments.empty() && kernel_.body.yields.empty(), "the body takes and yields nothing");
    region(kernel_.body);
  }

 private:
  enum class State : std::uint8_t { unseen, visible, ended };

  void expect(bool condition, const char* rule) const {
    if (condition) return;
    const std::string place = op_ != nullptr ? str(to_string(op_->location), to_string(op_->code), ": ") : "";
    fail(ErrorCode::internal, "invalid IR in kernel '", kernel_.name, "': ", place, rule);
  }

  const Type& operand(std::size_t i) const { return kernel_.type(op_->operands[i]); }
  const Type& result() const { return kernel_.type(op_->result()); }
  bool has(Value value, Dtype dtype, const Shape& shape = {}) const {
    return kernel_.type(value).dtype == dtype && kernel_.type(value).shape == shape;
  }
  bool alike(Values a, Values b) const {
    return std::ranges::equal(a, b, [&](Value x, Value y) { return kernel_.type(x) == kernel_.type(y); });
  }

  void form(std::size_t operands, std::size_t attributes, std::size_t results = 1, std::size_t regions = 0) const {
    expect(op_->operands.size() == operands, "wrong number of operands");
    expect(op_->attributes.size() == attributes, "wrong number of attributes");
    expect(op_->results.size() == results, "wrong number of results");
    expect(op_->regions.size() == regions, "wrong number of regions");
  }

  std::size_t attribute_below(std::size_t limit, std::size_t i = 0) const {
    expect(static_cast<std::size_t>(op_->attributes[i]) < limit, "an attribute is out of range");
    return static_cast<std::size_t>(op_->attributes[i]);
  }

  void define(Values values) {
    for (const Value value : values) {
      expect(static_cast<std::size_t>(value.id) < states_.size(), "a value has no type");
      expect(states_[value.id] == State::unseen, "a value is defined twice");
      expect(std::ranges::all_of(kernel_.type(value).shape, [](auto n) { return n > 0; }), "an extent is below 1");
      states_[value.id] = State::visible;
    }
  }

  void use(Values values) const {
    for (const Value value : values) {
      expect(static_cast<std::size_t>(value.id) < states_.size() && states_[value.id] == State::visible,
             "a value is used where it is not defined");
    }
  }

  void region(const Region& region) {
    const Op* owner = op_;
    define(region.arguments);
    for (const Op& op : region.ops) {
      op_ = &op;
      use(op.operands);
      for (const Region& inner : op.regions) this->region(inner);
      define(op.results);
      operation(op);
    }
    op_ = owner;
    use(region.yields);
    for (const Value value : region.arguments) states_[value.id] = State::ended;
    for (const Op& op : region.ops) {
      for (const Value value : op.results) states_[value.id] = State::ended;
    }
  }

  void operation(const Op& op) const {
    if (is_elementwise(op.code)) return elementwise(op);
    if (is_access(op.code)) return access(op);
    if (op.code >= Opcode::constant && op.code <= Opcode::assume_multiple) return source(op);
    if (op.code >= Opcode::iota && op.code <= Opcode::gather) return shaping(op);
    switch (op.code) {
      case Opcode::reduce:
      case Opcode::scan: return combination(op);
      case Opcode::argsort: return argsort();
      case Opcode::scatter: return scatter(op);
      case Opcode::dequantize: return dequantize(op);
      case Opcode::dot:
      case Opcode::start_dot: return dot(op);
      case Opcode::check: return check(op);
      case Opcode::for_: return for_loop(op);
      case Opcode::if_: return branch(op);
      case Opcode::while_: return while_loop(op);
      default: return scheduling(op);
    }
  }

  void scheduling(const Op& op) const {
    switch (op.code) {
      case Opcode::release: return form(1, 0, 0);
      case Opcode::no_slot: return form(0, 0);
      case Opcode::producer:
      case Opcode::prologue:
        form(0, op.code == Opcode::prologue ? 1 : 0, 0, 1);
        return expect(&op == kernel_.body.ops.data(), "must come first");
      case Opcode::take_turn:
      case Opcode::pass_turn: return form(0, op.attributes.size(), 0);
      case Opcode::await_dots: form(op.results.size(), 1, op.results.size()); break;
      default:
        if (op.code == Opcode::await && op.operands.empty()) return form(0, 0);
        form(1, op.attributes.size());
    }
    expect(alike(op.operands, op.results), "the type must not change");
  }

  void elementwise(const Op& op) const {
    form(arity(op.code), 0);
    const Dtype from = kernel_.type(op.operands.back()).dtype;
    const Dtype to = result().dtype;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      expect(has(op.operands[i], op.code == Opcode::select && i == 0 ? bool_ : from, result().shape),
             "the operands' types do not agree");
    }
    expect(takes(op.code, from), "not defined on this dtype");
    if (op.code == Opcode::bitcast) {
      expect(itemsize(from) == itemsize(to) && to != bool_, "the dtypes must have one size");
    } else if (op.code != Opcode::cast) {
      expect(to == (is_comparison(op.code) || op.code == Opcode::is_nan ? bool_ : from), "wrong dtype of the result");
    }
  }

  void source(const Op& op) const {
    form(op.code == Opcode::assume_multiple ? 1 : 0, op.code == Opcode::parameter ? 2 : 1);
    const Dtype dtype = result().dtype;
    expect(result().shape.empty(), "the result must be a scalar");
    if (op.code == Opcode::constant) {
      const auto bits = static_cast<std::uint64_t>(op.attributes[0]);
      expect(itemsize(dtype) == 8 || bits >> (dtype == bool_ ? 1 : 8 * itemsize(dtype)) == 0, "too many bits");
    } else if (op.code == Opcode::parameter) {
      expect(dtype == kernel_.scalars[attribute_below(kernel_.scalars.size())], "wrong dtype of the result");
      expect(is_power_of_two(op.attributes[1]), "the divisor must be a power of two");
    } else if (op.code == Opcode::assume_multiple) {
      expect(operand(0) == result() && is_integer(dtype) && op.attributes[0] > 0, "needs an integer and a divisor");
    } else {
      attribute_below(3);
      expect(dtype == kernel_.index_dtype, "the result must have the index dtype");
    }
  }

  void shaping(const Op& op) const {
    expect(op.results.size() == 1, "wrong number of results");
    const Shape& shape = result().shape;
    const std::size_t rank = shape.size();
    if (op.code == Opcode::iota) {
      form(0, 1);
      attribute_below(rank);
      return expect(is_integer(result().dtype), "the result must be an integer");
    }
    expect(!op.operands.empty() && operand(0).dtype == result().dtype, "needs an operand of the result's dtype");
    const Shape& from = operand(0).shape;
    if (op.code == Opcode::reshape) {
      form(1, 0);
      return expect(element_count(from) == element_count(shape), "the number of elements must not change");
    }
    if (op.code == Opcode::broadcast) {
      form(1, 0);
      return expect(from.empty() || std::ranges::equal(from, shape, [](auto a, auto b) { return a == 1 || a == b; }),
                    "the operand does not broadcast to the result");
    }
    expect(from.size() == rank, "the rank must not change");
    if (op.code == Opcode::concat || op.code == Opcode::gather) return along_axis(op);
    form(1, rank);
    for (std::size_t i = 0; i < rank; ++i) {
      if (op.code == Opcode::slice) {
        expect(op.attributes[i] >= 0 && op.attributes[i] + shape[i] <= from[i], "the slice leaves the tile");
      } else {
        expect(from[attribute_below(rank, i)] == shape[i] && std::ranges::count(op.attributes, op.attributes[i]) == 1,
               "the result is not that permutation of the operand");
      }
    }
  }

  void along_axis(const Op& op) const {
    const bool gathers = op.code == Opcode::gather;
    form(gathers ? 2 : op.operands.size(), 1);
    Shape shape = result().shape;
    const std::size_t axis = attribute_below(shape.size());
    if (gathers) expect(has(op.operands[1], int32, shape), "the positions must be int32 in the result's shape");
    std::int64_t total = 0;
    for (std::size_t i = 0; i < (gathers ? 1 : op.operands.size()); ++i) {
      expect(operand(i).shape.size() == shape.size(), "the rank must not change");
      total += shape[axis] = operand(i).shape[axis];
      expect(has(op.operands[i], result().dtype, shape), "the types may differ only along the axis");
    }
    expect(gathers || total == result().shape[axis], "the extents do not add up");
  }

  void combination(const Op& op) const {
    const std::size_t count = op.operands.size();
    form(std::max<std::size_t>(count, 1), 1, count, 1);
    const Region& combiner = op.regions[0];
    expect(combiner.arguments.size() == 2 * count && combiner.yields.size() == count, "wrong size of a tuple");
    Shape shape = operand(0).shape;
    const std::size_t axis = attribute_below(shape.size());
    if (op.code == Opcode::reduce) shape[axis] = 1;
    for (std::size_t i = 0; i < count; ++i) {
      const Dtype dtype = operand(i).dtype;
      expect(operand(i).shape == operand(0).shape && has(op.results[i], dtype, shape), "wrong type of a tile");
      expect(has(combiner.arguments[i], dtype) && has(combiner.arguments[count + i], dtype) &&
                 has(combiner.yields[i], dtype),
             "wrong type in the combiner");
    }
    // The combiner's own values have ended by now, and those from outside have not.
    const auto own = [&](Value value) { return states_[value.id] == State::ended; };
    bool closed = std::ranges::all_of(combiner.yields, own);
    for (const Op& inner : combiner.ops) {
      expect(inner.code == Opcode::constant || is_elementwise(inner.code), "the combiner must be elementwise");
      closed = closed && std::ranges::all_of(inner.operands, own);
    }
    expect(closed, "the combiner uses a value from outside");
  }

  void argsort() const {
    form(1, 2);
    const auto& [dtype, shape] = operand(0);
    attribute_below(shape.size());
    expect((dtype == uint32 || dtype == uint64) && result() == Type{int32, shape}, "wrong type of a tile");
    expect(attribute_below(std::size_t{8} * itemsize(dtype) + 1, 1) > 0, "needs at least one bit");
  }

  void scatter(const Op& op) const {
    form(3, 2);
    auto [dtype, shape] = result();
    const std::size_t axis = attribute_below(shape.size());
    expect(operand(0) == result() && itemsize(dtype) >= 4 && operand(1).shape.size() == shape.size(),
           "wrong type of the table");
    shape[axis] = operand(1).shape[axis];
    expect(has(op.operands[1], int32, shape) && has(op.operands[2], dtype, shape),
           "the types may differ only along the axis");
    const auto code = static_cast<Opcode>(op.attributes[1]);
    expect(code == Opcode::add || code == Opcode::multiply || code == Opcode::minimum || code == Opcode::maximum,
           "unknown combination");
  }

  void dequantize(const Op& op) const {
    expect(op.attributes.size() == 7 && op.operands.size() >= 3, "wrong number of attributes or operands");
    const Dequantization x = Dequantization::of(op);
    form(x.operands().size(), 7);
    const auto& [dtype, shape] = result();
    const Type &codes = kernel_.type(x.codes), &scales = kernel_.type(x.scales);
    expect(dtype == float32 && shape.size() == 2 && scales.shape.size() == 2, "needs matrices");
    const auto holds = [&](Value words, Dtype word, int bits) {
      return has(words, word, {shape[0], shape[1] * bits / (8 * itemsize(word))});
    };
    expect(is_unsigned_integer(codes.dtype) && holds(x.codes, codes.dtype, x.format.bits) &&
               (!x.high || holds(*x.high, uint32, x.format.high_bits)),
           "wrong type of the codes");
    expect(has(x.scales, float32, {shape[0], scales.shape[1]}) && shape[1] % scales.shape[1] == 0 &&
               kernel_.type(x.offsets.value_or(x.scales)) == scales,
           "the scales and the offsets must be float32, one to a block");
    expect(has(x.magic, uint32) && (!x.table || has(*x.table, float32, {1 << (x.format.bits + x.format.high_bits)})),
           "wrong type of the table or the magic number");
  }

  void dot(const Op& op) const {
    const auto& [dtype, a] = operand(0);
    form(3, dtype == float32 && !op.attributes.empty() ? 1 : 0);
    const Shape& b = operand(1).shape;
    expect(a.size() == 2 && b.size() == 2 && a[1] == b[0], "the shapes must be [m, k] and [k, n]");
    const Dtype other = operand(1).dtype;
    const bool bytes = itemsize(dtype) == 1 && itemsize(other) == 1 && is_floating(dtype) == is_floating(other);
    expect((dtype == other || bytes) && dtype != bool_ && other != bool_, "the operands must be numbers of one dtype");
    expect(has(op.operands[2], accumulator_dtype(dtype), {a[0], b[1]}) && operand(2) == result(),
           "wrong type of the sum");
  }

  void access(const Op& op) const {
    const bool stores = op.code == Opcode::store;
    const std::size_t attributes = std::max<std::size_t>(op.attributes.size(), 1);
    const bool atomic = op.code == Opcode::atomic;
    form(3 * attributes + (atomic && op.atomic.kind == Atomic::cas ? 1 : 0), attributes, stores ? 0 : 1);
    const bool writable = kernel_.buffers[attribute_below(kernel_.buffers.size())].writable;
    expect(writable || !(stores || (atomic && op.atomic.kind != Atomic::load)), "the buffer is read-only");
    const Access access = Access::of(op);
    const Type& tile = kernel_.type(stores ? access.data : op.result());
    const auto fits = [&](Value value, Dtype dtype) { return has(value, dtype) || has(value, dtype, tile.shape); };
    const Dtype index = kernel_.index_dtype;
    expect(has(access.offset, index), "wrong type of the offset");
    expect(fits(access.mask, bool_), "wrong type of the mask");
    expect(fits(access.data, tile.dtype), "wrong type of the fill");
    expect(
        !atomic || (kernel_.type(access.data) == tile && kernel_.type(access.expected.value_or(access.data)) == tile),
        "an atomic's values must have the type of its result");
    for (const Access::Axis& axis : access.axes) {
      expect(fits(axis.index, index) && has(axis.size, index) && has(axis.stride, index), "wrong type on an axis");
      expect(axis.tile_axis < 0 || (axis.tile_axis < std::ssize(tile.shape) &&
                                    std::ranges::count(access.axes, axis.tile_axis, &Access::Axis::tile_axis) == 1),
             "a tile axis is out of range or taken twice");
    }
  }

  void check(const Op& op) const {
    form(std::clamp<std::size_t>(op.operands.size(), 1, 3), 0, 0);
    expect(operand(0).dtype == bool_, "the condition must be a bool");
    for (std::size_t i = 1; i < op.operands.size(); ++i) {
      expect(is_integer(operand(i).dtype) && operand(i).shape == operand(0).shape,
             "the values must be integers in the condition's shape");
    }
  }

  void for_loop(const Op& op) const {
    form(3 + op.results.size(), op.attributes.size(), op.results.size(), 1);
    const Region& body = op.regions[0];
    const Dtype dtype = operand(0).dtype;
    expect(is_integer(dtype) && !body.arguments.empty() && has(body.arguments[0], dtype) &&
               std::ranges::all_of(Values(op.operands).first(3), [&](Value bound) { return has(bound, dtype); }),
           "the bounds and the counter must be integer scalars of one dtype");
    carried(Values(op.operands).subspan(3));
    carried(Values(body.arguments).subspan(1));
    carried(body.yields);
  }

  void branch(const Op& op) const {
    form(1, 0, op.results.size(), 2);
    expect(has(op.operands[0], bool_), "the condition must be a bool scalar");
    for (const Region& region : op.regions) {
      expect(region.arguments.empty(), "a branch takes no arguments");
      carried(region.yields);
    }
  }

  void while_loop(const Op& op) const {
    form(op.results.size(), 0, op.results.size(), 2);
    const Region& test = op.regions[0];
    expect(!test.yields.empty() && has(test.yields[0], bool_), "the condition must be a bool scalar");
    carried(op.operands);
    carried(test.arguments);
    carried(Values(test.yields).subspan(1));
    carried(op.regions[1].arguments);
    carried(op.regions[1].yields);
  }

  void carried(Values values) const { expect(alike(values, op_->results), "carried values must keep their types"); }

  const Kernel& kernel_;
  std::vector<State> states_;
  const Op* op_ = nullptr;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace tegula::ir
