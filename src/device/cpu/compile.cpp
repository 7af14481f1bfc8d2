// Turns each operation of the tile IR into steps.
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "core/text.h"
#include "device/cpu/access.h"
#include "device/cpu/builder.h"
#include "device/cpu/control.h"
#include "device/cpu/narrow_product.h"
#include "device/cpu/ordering.h"
#include "device/cpu/packed_fusion.h"
#include "device/cpu/prepare.h"
#include "device/cpu/program.h"
#include "device/cpu/steps.h"

namespace tegula::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Values = std::span<const Value>;

class Compiler {
 public:
  Compiler(const ir::Kernel& kernel, const InstructionSet& instructions, const Watcher& watcher,
           std::span<const PackedFormat> packed_formats)
      : kernel_(kernel),
        instructions_(instructions),
        watcher_(watcher),
        packed_formats_(packed_formats),
        builder_(kernel, instructions) {}

  Program compile() && {
    lower(kernel_.body);
    return std::move(builder_).finish();
  }

 private:
  void lower(const ir::Region& region) {
    for (const Op& op : region.ops) {
      if (ir::is_elementwise(op.code)) {
        builder_.elementwise(op);
        continue;
      }
      builder_.resolve(op.operands);
      lower(op);
      builder_.scratch().sweep();
    }
    builder_.flush();
  }

  void lower(const Op& op) {
    const auto launch_value = [&](int first) {
      builder_.define(op.result(), {{first + static_cast<int>(op.attributes[0]), true}});
    };
    switch (op.code) {
      case Opcode::constant: return builder_.define(op.result(), {builder_.new_scalar(op.attributes[0])});
      case Opcode::parameter: return launch_value(Program::first_parameter);
      case Opcode::block_id: return launch_value(Program::first_block_id);
      case Opcode::grid_size: return launch_value(Program::first_grid_size);
      case Opcode::assume_multiple: return builder_.define(op.result(), builder_.read(op.operands[0]));
      case Opcode::iota: return iota(op);
      case Opcode::broadcast:
      case Opcode::transpose:
      case Opcode::slice: return view(op);
      case Opcode::reshape: return reshape(op);
      case Opcode::concat: return concat(op);
      case Opcode::gather: return gather(op);
      case Opcode::reduce: return reduce(op);
      case Opcode::scan: return cumsum(op);
      case Opcode::argsort: return argsort(op);
      case Opcode::scatter: return scatter(op);
      case Opcode::dequantize: return dequantize(op);
      case Opcode::dot: return dot(op);
      case Opcode::load: return load(op);
      case Opcode::store: return builder_.emit(store_step(access(op, ir::Access::of(op).data)));
      case Opcode::atomic: return atomic(op);
      case Opcode::check: return check(op);
      case Opcode::for_:
      case Opcode::if_:
      case Opcode::while_: return lower_control(op, builder_, [this](const ir::Region& region) { lower(region); });
      default: fail(ErrorCode::internal, to_string(op.location), "the CPU has no ", to_string(op.code));
    }
  }

  Form form(Value value) const { return builder_.form(value); }
  Dtype dtype(Value value) const { return kernel_.type(value).dtype; }
  bool is_scalar(Value value) const { return kernel_.type(value).shape.empty(); }
  Register read(Value value) { return builder_.read(value).where; }

  /// Gives a tile memory of its own.
  Home define_fresh(Value value) {
    const Place place = builder_.allocate(value);
    builder_.define(value, place);
    return builder_.home(place, form(value));
  }

  void iota(const Op& op) {
    const Form line = form(op.result());
    std::vector<std::byte> elements(line.bytes());
    for (std::int64_t i = 0; i < line.count(); ++i) std::memcpy(&elements[i * line.itemsize], &i, line.itemsize);
    const Register result = builder_.new_tile();
    builder_.emit(constant_step(result.index, std::move(elements), line.dense_strides()));
    builder_.define(op.result(), {result});
  }

  void view(const Op& op) {
    const Form from = form(op.operands[0]);
    std::vector<int> axes(from.rank);
    std::iota(axes.begin(), axes.end(), 0);
    Axes start{};
    for (int axis = 0; axis < static_cast<int>(kernel_.type(op.operands[0]).shape.size()); ++axis) {
      if (op.code == Opcode::slice) start[axis] = op.attributes[axis];
      if (op.code == Opcode::transpose) axes[axis] = static_cast<int>(op.attributes[axis]);
      if (op.code == Opcode::broadcast && from.extents[axis] == 1) axes[axis] = -1;
    }
    define_view(op.result(), builder_.read(op.operands[0]), std::move(axes), start, false);
  }

  void define_view(Value result, const Place& source, std::vector<int> axes, const Axes& start, bool same_order) {
    if (source.where.scalar || builder_.unused(result)) return builder_.define(result, source);
    const Place place{builder_.new_tile(), source.areas, source.fills && same_order};
    builder_.emit(view_step(place.where.index, source.where, std::move(axes), start));
    builder_.define(result, place);
  }

  void reshape(const Op& op) {
    const Place source = builder_.read(op.operands[0]);
    const Form from = form(op.operands[0]);
    const Form to = form(op.result());
    if (is_scalar(op.result())) {
      const Place place = builder_.allocate(op.result());
      builder_.copy(place, source.where, op.result());
      return builder_.define(op.result(), place);
    }
    // Adding and dropping axes of extent 1 leaves any tile where it is.
    std::vector<int> axes;
    for (int axis = 0, next = 0; axis < to.rank; ++axis) {
      while (next < from.rank && from.extents[next] == 1) ++next;
      if (to.extents[axis] != 1 && (next == from.rank || from.extents[next] != to.extents[axis])) break;
      axes.push_back(to.extents[axis] == 1 ? -1 : next++);
    }
    if (std::ssize(axes) == to.rank) return define_view(op.result(), source, std::move(axes), {}, true);

    Place place = source.fills ? Place{builder_.new_tile(), source.areas, true} : builder_.allocate(op.result());
    builder_.emit(reshape_step(builder_.home(place, to), source.where, from));
    if (!source.fills) {
      place.areas.insert(place.areas.end(), source.areas.begin(), source.areas.end());
      place.fills = false;
    }
    builder_.define(op.result(), place);
  }

  void concat(const Op& op) {
    const Home home = define_fresh(op.result());
    const std::int64_t axis = op.attributes[0];
    Axes start{};
    for (const Value part : op.operands) {
      builder_.emit(copy_step(home, read(part), form(part), start));
      start[axis] += form(part).extents[axis];
    }
  }

  void gather(const Op& op) {
    const auto axis = static_cast<int>(op.attributes[0]);
    const Value table = op.operands[0];
    builder_.emit(gather_step(define_fresh(op.result()), form(op.result()), read(table), read(op.operands[1]), axis,
                              form(table).extents[axis]));
  }

  void reduce(const Op& op) {
    const Fold fold = instructions_.fold(op.regions[0].ops[0].code);
    builder_.emit(fold_step(define_fresh(op.result()), read(op.operands[0]), form(op.operands[0]), fold));
  }

  Loop find_loop(Opcode code, Value value, std::int64_t count) const {
    return cpu::find_loop(instructions_, code, dtype(value), dtype(value), count);
  }

  void cumsum(const Op& op) {
    const Value sums = op.result();
    const Place place = builder_.own_copy(sums, builder_.read(op.operands[0]), {});
    builder_.emit(cumsum_step(builder_.home(place, form(sums)), form(sums), dtype(sums),
                              static_cast<int>(op.attributes[0]), find_loop(Opcode::add, sums, form(sums).count())));
    builder_.define(sums, place);
  }

  void argsort(const Op& op) {
    Argsort sort{define_fresh(op.result()), read(op.operands[0]), form(op.operands[0]),
                 static_cast<int>(op.attributes[0]), static_cast<int>(op.attributes[1])};
    sort.spare = builder_.scratch().offset(builder_.scratch().allocate(sort.spare_bytes()));
    builder_.emit(argsort_step(sort));
  }

  void scatter(const Op& op) {
    const Value table = op.result();
    const Places operands = builder_.read(op.operands);
    const Place place = builder_.own_copy(table, operands[0], std::span(operands).last(2));
    const auto axis = static_cast<int>(op.attributes[0]);
    const auto code = static_cast<Opcode>(op.attributes[1]);
    const Loop for_rows = cpu::find_loop(instructions_, code, dtype(op.operands[2]), dtype(table), INT64_MAX);
    builder_.emit(scatter_step({builder_.home(place, form(table)), form(table).extents[axis], operands[1].where,
                                operands[2].where, form(op.operands[2]), axis, dtype(table), code, for_rows,
                                find_loop(code, table, 1)}));
    builder_.define(table, place);
  }

  /// For a product of `m` rows, or with 0 for none.
  PackedOperand packed_operand(const Op& dequantize, const Places& planes, std::int64_t m) {
    PackedOperand packed{packed_formats_[dequantize.attributes[0]]};
    for (const Place& plane : planes) packed.planes.push_back(plane.where);
    for (const Value plane : dequantize.operands) packed.forms.push_back(form(plane));
    packed.spare = builder_.scratch().offset(builder_.scratch().allocate(packed.spare_bytes(m)));
    return packed;
  }

  void dequantize(const Op& op) {
    if (packed_formats_[op.attributes[0]].feeds_dot) {
      packed_right_ = &op;
      return;
    }
    const Home home = define_fresh(op.result());
    builder_.emit(dequantize_step(home, packed_operand(op, builder_.read(op.operands), 0), instructions_));
  }

  void packed_dot(const Op& op, const Op& dequantize) {
    const Places planes = builder_.read(dequantize.operands);
    Places factors = planes;
    factors.push_back(builder_.read(op.operands[0]));
    const Place sum = builder_.own_copy(op.operands[2], builder_.read(op.operands[2]), factors);
    const Form result = form(op.result());
    builder_.emit(packed_product_step(builder_.home(sum, result), factors.back().where, result.extents[0],
                                      packed_operand(dequantize, planes, result.extents[0]), instructions_));
    builder_.define(op.result(), sum);
  }

  void dot(const Op& op) {
    if (packed_right_ != nullptr) return packed_dot(op, *std::exchange(packed_right_, nullptr));
    const Places operands = builder_.read(op.operands);
    const Place sum = builder_.own_copy(op.operands[2], operands[2], std::span(operands).first(2));
    const Form result = form(op.result());
    builder_.emit(dot_step(builder_.home(sum, result), operands[0].where, operands[1].where, result.extents[0],
                           result.extents[1], form(op.operands[0]).extents[1],
                           find_dot(instructions_, dtype(op.operands[0]), dtype(op.operands[1]), result.extents[0])));
    builder_.define(op.result(), sum);
  }

  Access access(const Op& op, Value tile) {
    const ir::Access given = ir::Access::of(op);
    if (given.axes.size() > max_rank) {
      fail(ErrorCode::unsupported, to_string(op.location), "a view has over ", max_rank, " axes");
    }
    Access access{given.buffer, read(given.offset).index, read(given.mask), read(given.data), {},
                  form(tile),   kernel_.index_dtype};
    for (const ir::Access::Axis& axis : given.axes) {
      access.axes.push_back({read(axis.index), read(axis.size).index, read(axis.stride).index, axis.tile_axis});
    }
    if (watcher_) builder_.emit(watcher_(op, access));
    return access;
  }

  void load(const Op& op) {
    const Form tile = form(op.result());
    const Place place{builder_.new_tile(), {builder_.scratch().allocate(tile.bytes())}};
    builder_.emit(load_step(access(op, op.result()), builder_.home(place, tile)));
    define_from_tile(op.result(), place);
  }

  void atomic(const Op& op) {
    const Form tile = form(op.result());
    const Place place{builder_.new_tile(), {builder_.scratch().allocate(tile.bytes())}};
    const Access elements = access(op, op.result());
    const std::optional<Value> expected = ir::Access::of(op).expected;
    const bool wanted = !builder_.unused(op.result());
    builder_.emit(atomic_step(elements, op.atomic, dtype(op.result()), expected ? read(*expected) : elements.data,
                              wanted ? std::optional(builder_.home(place, tile)) : std::nullopt));
    if (wanted) define_from_tile(op.result(), place);
  }

  /// `place` is a tile's, even if `value` is a scalar.
  void define_from_tile(Value value, const Place& place) {
    if (!is_scalar(value)) return builder_.define(value, place);
    const Place scalar = builder_.allocate(value);
    builder_.copy(scalar, place.where, value);
    builder_.define(value, scalar);
  }

  void check(const Op& op) {
    std::vector<Shown> shown;
    for (const Value value : Values(op.operands).subspan(1)) shown.push_back({read(value), dtype(value)});
    builder_.emit(check_step(read(op.operands[0]), form(op.operands[0]), op.text, std::move(shown)));
  }

  const ir::Kernel& kernel_;
  InstructionSet instructions_;
  const Watcher& watcher_;
  std::span<const PackedFormat> packed_formats_;
  const Op* packed_right_ = nullptr;  // The `dequantize` that the next `dot` is fused with.
  Builder builder_;
};

double estimate_work(const ir::Kernel& kernel) {
  double work = 0;
  ir::walk(kernel.body, [&](const Op& op) {
    const auto count = [&](Value value) {
      return static_cast<double>(Form::of(kernel.type(value).shape, bool_).count());
    };
    if (op.code == Opcode::for_ || op.code == Opcode::while_) work = std::numeric_limits<double>::infinity();
    if (op.results.empty() || op.code == Opcode::broadcast) return;
    work +=
        count(op.result()) * (op.code == Opcode::dot ? static_cast<double>(kernel.type(op.operands[0]).shape[1]) : 1);
  });
  return work;
}

}  // namespace

Program compile(const ir::Kernel& kernel, const InstructionSet& instructions, const Watcher& watcher) {
  ir::Kernel fused = kernel;
  const std::vector<PackedFormat> packed_formats = fuse_dequantization(fused);
  const ir::Kernel prepared = prepare(std::move(fused));
  Program program = Compiler(prepared, instructions, watcher, packed_formats).compile();
  for (const ir::BufferParameter& buffer : kernel.buffers) program.writes.push_back(buffer.writable);
  program.work = estimate_work(prepared);
  return program;
}

}  // namespace tegula::cpu
