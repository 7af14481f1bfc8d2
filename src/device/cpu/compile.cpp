// Turns each operation of the tile IR into steps.
#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <thread>
#include <utility>

#include "core/text.h"
#include "device/cpu/access.h"
#include "device/cpu/builder.h"
#include "device/cpu/ordering.h"
#include "device/cpu/packed_product.h"
#include "device/cpu/prepare.h"
#include "device/cpu/program.h"
#include "device/cpu/steps.h"
#include "lang/packed.h"

namespace tegula::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Values = std::span<const Value>;
using Places = std::vector<Place>;

bool overlap(const Place& a, const Place& b) {
  return a.where == b.where || std::ranges::find_first_of(a.areas, b.areas) != a.areas.end();
}

/// Whether a `while_` watches memory for another block's change.
bool polls(const Op& loop) {
  bool found = false;
  for (const ir::Region& region : loop.regions) {
    ir::walk(region, [&](const Op& op) { found |= op.code == Opcode::atomic && op.atomic.kind < ir::Atomic::add; });
  }
  return found;
}

class Compiler {
 public:
  Compiler(const ir::Kernel& kernel, const InstructionSet& instructions, const Watcher& watcher)
      : kernel_(kernel), instructions_(instructions), watcher_(watcher), builder_(kernel, instructions) {}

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
      case Opcode::dot: return dot(op);
      case Opcode::load: return load(op);
      case Opcode::store: return builder_.emit(store_step(access(op, ir::Access::of(op).data)));
      case Opcode::atomic: return atomic(op);
      case Opcode::check: return check(op);
      case Opcode::for_: return for_loop(op);
      case Opcode::if_: return branch(op);
      case Opcode::while_: return while_loop(op);
      default: fail(ErrorCode::internal, to_string(op.location), "the CPU has no ", to_string(op.code));
    }
  }

  Form form(Value value) const { return builder_.form(value); }
  Dtype dtype(Value value) const { return kernel_.type(value).dtype; }
  bool is_scalar(Value value) const { return kernel_.type(value).shape.empty(); }
  Register read(Value value) { return builder_.read(value).where; }

  Places read(Values values) {
    Places places;
    for (const Value value : values) places.push_back(builder_.read(value));
    return places;
  }

  void define(Values values, const Places& places) {
    for (std::size_t i = 0; i < values.size(); ++i) builder_.define(values[i], places[i]);
  }

  /// Gives a tile memory of its own.
  Home define_fresh(Value value) {
    const Place place = builder_.allocate(value);
    builder_.define(value, place);
    return builder_.home(place, form(value));
  }

  /// `value` gives the type of both.
  void copy(const Place& to, Register from, Value value) {
    builder_.emit(to.where.scalar ? extract_step(to.where.index, from, form(value).itemsize)
                                  : copy_step(builder_.home(to, form(value)), from, form(value)));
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
      copy(place, source.where, op.result());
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

  /// A place that holds `value`, which was read from `source`, and may be overwritten without harm to `others`.
  Place own_copy(Value value, const Place& source, std::span<const Place> others) {
    if (const std::optional<Place> place = builder_.take_over(source, others)) {
      builder_.emit(settle_step(builder_.home(*place, form(value))));
      return *place;
    }
    Place place = builder_.allocate(value);
    copy(place, source.where, value);
    return place;
  }

  Loop find_loop(Opcode code, Value value, std::int64_t count) const {
    return cpu::find_loop(instructions_, code, dtype(value), dtype(value), count);
  }

  void cumsum(const Op& op) {
    const Value sums = op.result();
    const Place place = own_copy(sums, builder_.read(op.operands[0]), {});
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
    const Places operands = read(op.operands);
    const Place place = own_copy(table, operands[0], std::span(operands).last(2));
    const auto axis = static_cast<int>(op.attributes[0]);
    const auto code = static_cast<Opcode>(op.attributes[1]);
    const Loop for_rows = cpu::find_loop(instructions_, code, dtype(op.operands[2]), dtype(table), INT64_MAX);
    builder_.emit(scatter_step({builder_.home(place, form(table)), form(table).extents[axis], operands[1].where,
                                operands[2].where, form(op.operands[2]), axis, dtype(table), code, for_rows,
                                find_loop(code, table, 1)}));
    builder_.define(table, place);
  }

  void packed_dot(const Op& op, const Packing& packing) {
    Places operands = read(op.operands);
    const Place initial = std::exchange(operands[2], {});
    const Place sum = own_copy(op.operands[2], initial, operands);
    const Form result = form(op.result());
    PackedProduct product{builder_.home(sum, result),
                          operands[0].where,
                          operands[1].where,
                          operands[3].where,
                          operands[4].where,
                          operands[5].where,
                          packing,
                          result.extents[0],
                          result.extents[1],
                          form(op.operands[0]).extents[1]};
    product.spare = builder_.scratch().offset(builder_.scratch().allocate(product.spare_bytes()));
    builder_.emit(packed_product_step(product, instructions_));
    builder_.define(op.result(), sum);
  }

  void dot(const Op& op) {
    if (const std::optional<Packing> packing = lang::packing_of(op)) return packed_dot(op, *packing);
    const Places operands = read(op.operands);
    const Place sum = own_copy(op.operands[2], operands[2], std::span(operands).first(2));
    const Form result = form(op.result());
    builder_.emit(dot_step(builder_.home(sum, result), operands[0].where, operands[1].where, result.extents[0],
                           result.extents[1], form(op.operands[0]).extents[1],
                           find_multiply(instructions_, dtype(op.operands[0]))));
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
    copy(scalar, place.where, value);
    builder_.define(value, scalar);
  }

  void check(const Op& op) {
    std::vector<Shown> shown;
    for (const Value value : Values(op.operands).subspan(1)) shown.push_back({read(value), dtype(value)});
    builder_.emit(check_step(read(op.operands[0]), form(op.operands[0]), op.text, std::move(shown)));
  }

  /// The variables of a loop, holding their first values.
  Places carry(Values initial) {
    builder_.flush();
    Places others = read(initial);
    Places variables;
    for (std::size_t i = 0; i < initial.size(); ++i) {
      const Place source = std::exchange(others[i], {});
      variables.push_back(own_copy(initial[i], source, others));
      others[i] = source;
    }
    return variables;
  }

  /// Assigns all at once: a value that lies in one of the variables is set aside first.
  void assign(const Places& variables, Values values) {
    Places sources = read(values);
    std::vector<std::size_t> moving;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool there =
          sources[i].where == variables[i].where || (sources[i].fills && overlap(sources[i], variables[i]));
      if (there) continue;
      moving.push_back(i);
      if (std::ranges::none_of(variables, [&](const Place& variable) { return overlap(sources[i], variable); }))
        continue;
      const Place aside = builder_.allocate(values[i]);
      copy(aside, sources[i].where, values[i]);
      sources[i] = aside;
    }
    for (const std::size_t i : moving) copy(variables[i], sources[i].where, values[i]);
    builder_.scratch().sweep();
  }

  /// The steps of a region that takes `arguments` and leaves what it yields in `variables`.
  Steps region_steps(const ir::Region& region, const Places& arguments, const Places& variables) {
    std::vector<ScratchPlan::Area> carried;
    for (const Place& variable : variables) carried.insert(carried.end(), variable.areas.begin(), variable.areas.end());
    Steps outer = builder_.exchange_steps({});
    builder_.scratch().enter(carried);
    define(region.arguments, arguments);
    lower(region);
    assign(variables, region.yields);
    builder_.scratch().leave(carried);
    return builder_.exchange_steps(std::move(outer));
  }

  static Places prepend(Register scalar, Places places) {
    places.insert(places.begin(), {scalar});
    return places;
  }

  void for_loop(const Op& op) {
    const Places variables = carry(Values(op.operands).subspan(3));
    const Register index = builder_.new_scalar();
    const Counter counter{index.index, read(op.operands[0]).index, read(op.operands[1]).index,
                          read(op.operands[2]).index, dtype(op.operands[0])};
    builder_.emit(for_step(counter, region_steps(op.regions[0], prepend(index, variables), variables)));
    define(op.results, variables);
  }

  void branch(const Op& op) {
    builder_.flush();
    Places variables;
    for (const Value result : op.results) {
      variables.push_back(builder_.allocate(result));
      if (!is_scalar(result)) builder_.emit(settle_step(builder_.home(variables.back(), form(result))));
    }
    Steps then = region_steps(op.regions[0], {}, variables);
    Steps otherwise = region_steps(op.regions[1], {}, variables);
    builder_.emit(if_step(read(op.operands[0]).index, std::move(then), std::move(otherwise)));
    define(op.results, variables);
  }

  void while_loop(const Op& op) {
    const Places variables = carry(op.operands);
    const Register condition = builder_.new_scalar();
    Steps test = region_steps(op.regions[0], variables, prepend(condition, variables));
    Steps body = region_steps(op.regions[1], variables, variables);
    // The block that this one waits for may need its core.
    if (polls(op)) body.emplace_back([](Frame&) { std::this_thread::yield(); });
    builder_.emit(while_step(condition.index, std::move(test), std::move(body)));
    define(op.results, variables);
  }

  const ir::Kernel& kernel_;
  InstructionSet instructions_;
  const Watcher& watcher_;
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
  const ir::Kernel prepared = prepare(kernel);
  Program program = Compiler(prepared, instructions, watcher).compile();
  for (const ir::BufferParameter& buffer : kernel.buffers) program.writes.push_back(buffer.writable);
  program.work = estimate_work(prepared);
  return program;
}

}  // namespace tegula::cpu
