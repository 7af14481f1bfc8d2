// The tile language's builder, call for call. tegula/lang/ gives it Python's operators, subscripts and statements.
#include "lang.h"

#include <nanobind/stl/function.h>

#include <algorithm>
#include <set>

#include "lang/arguments.h"
#include "tegula/lang_library.h"

namespace tegula::python {
namespace {

using lang::Recorder;
using lang::Tile;
using lang::View;
using Tiles = std::vector<Tile>;
using MaybeTile = std::optional<Tile>;
using Axis = std::optional<int>;

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

template <class Function>
void bind_table(nb::module_& module, Table<Function> table) {
  for (const auto& [name, function] : table) module.def(name, function);
}

void bind_maths(nb::module_& module) {
  using namespace lang;
  // clang-format off
  bind_table<Tile(const Tile&)>(module, {
      {"negative", operator-}, {"invert", operator~}, {"abs", abs}, {"floor", floor}, {"ceil", ceil}, {"round", round},
      {"trunc", trunc}, {"sqrt", sqrt}, {"rsqrt", rsqrt}, {"exp", exp}, {"exp2", exp2}, {"fast_exp2", fast_exp2},
      {"expm1", expm1}, {"log", log}, {"log2", log2}, {"log1p", log1p}, {"sin", sin}, {"cos", cos}, {"tanh", tanh},
      {"sigmoid", lang::sigmoid}, {"erf", erf}, {"isnan", isnan}, {"isinf", isinf}, {"isfinite", isfinite}});
  bind_table<Tile(const Tile&, const Tile&)>(module, {
      {"add", operator+}, {"subtract", operator-}, {"multiply", operator*}, {"divide", operator/},
      {"floor_divide", floor_divide}, {"remainder", remainder}, {"pow", pow}, {"minimum", minimum},
      {"maximum", maximum}, {"bitwise_and", operator&}, {"bitwise_or", operator|}, {"bitwise_xor", operator^},
      {"left_shift", operator<<}, {"right_shift", operator>>}, {"equal", operator==}, {"not_equal", operator!=},
      {"less", operator<}, {"less_equal", operator<=}, {"cdiv", cdiv}});
  // clang-format on
  bind_table<Tile(const Tile&, const Tile&, const Tile&)>(module, {{"where", where}, {"fma", fma}});
  bind_table<Tile(const Tile&, Dtype)>(module, {{"astype", lang::astype}, {"bitcast", lang::bitcast}});
  module.def(
      "dot",
      [](const Tile& a, const Tile& b, const MaybeTile& sum, const std::string& precision) {
        return dot(a, b, sum, parse_precision(precision));
      },
      "a"_a, "b"_a, "sum"_a.none(), "precision"_a = "full");
}

void bind_reductions(nb::module_& module) {
  using Reduction = Tile(const Tile&, const lang::ReduceOptions&, lang::Where);
  for (const auto& [name, reduction] : Table<Reduction>{{"sum", lang::sum},
                                                        {"prod", lang::prod},
                                                        {"max", lang::max},
                                                        {"min", lang::min},
                                                        {"argmax", lang::argmax},
                                                        {"argmin", lang::argmin}}) {
    module.def(
        name, [call = reduction](const Tile& x, Axis axis, bool keep) { return call(x, {axis, keep}, {}); }, "x"_a,
        "axis"_a.none(), "keepdims"_a);
  }
  module.def(
      "reduce",
      [](const Tiles& tiles, const lang::Combiner& combine, Axis axis, bool keepdims) {
        return lang::reduce(tiles, combine, {axis, keepdims});
      },
      "tiles"_a, "combine"_a, "axis"_a.none(), "keepdims"_a);
  module.def("scan", [](const Tiles& tiles, const lang::Combiner& combine, int axis) {
    return lang::scan(tiles, combine, axis);
  });
  module.def("cumsum", [](const Tile& x, int axis) { return lang::cumsum(x, axis); });
}

void bind_sorts_and_scatters(nb::module_& module) {
  using namespace lang;
  using Scatter = Tile(const Tile&, const Tile&, const Tile&, int, Where);
  // clang-format off
  for (const auto& [name, scatter] : Table<Scatter>{{"scatter_add", scatter_add}, {"scatter_mul", scatter_mul},
                                                    {"scatter_max", scatter_max}, {"scatter_min", scatter_min}}) {
    // clang-format on
    module.def(name, [call = scatter](const Tile& x, const Tile& at, const Tile& values, int axis) {
      return call(x, at, values, axis, {});
    });
  }
  module.def(
      "argsort",
      [](const Tile& keys, int axis, bool down, std::optional<int> bits) { return argsort(keys, {axis, down, bits}); },
      "keys"_a, "axis"_a, "descending"_a, "bits"_a.none());
  module.def(
      "sort",
      [](const Tiles& tiles, int axis, bool down, std::optional<int> bits) { return sort(tiles, {axis, down, bits}); },
      "tiles"_a, "axis"_a, "descending"_a, "bits"_a.none());
}

void bind_shaping(nb::module_& module) {
  module.def("full", [](const Shape& shape, const Tile& x, Dtype dtype) { return lang::full(shape, x, dtype); })
      .def("iota", [](const Shape& shape, int axis) { return lang::iota(shape, axis); })
      .def("broadcast_to", [](const Tile& x, const Shape& shape) { return lang::broadcast_to(x, shape); })
      .def("reshape", [](const Tile& x, const Shape& shape) { return lang::reshape(x, shape); })
      .def("expand_dims", [](const Tile& x, int axis) { return lang::expand_dims(x, axis); })
      .def("transpose", [](const Tile& x, const std::vector<int>& axes) { return lang::transpose(x, axes); })
      .def("slice", [](const Tile& x, const Shape& at, const Shape& shape) { return lang::slice(x, at, shape); })
      .def("concat", [](const Tiles& tiles, int axis) { return lang::concat(tiles, axis); })
      .def("gather", [](const Tile& x, const Tile& at, int axis) { return lang::gather(x, at, axis); });
}

void bind_memory(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def("dtype", &View::dtype)
      .def("ndim", &View::ndim)
      .def("size", &View::shape)
      .def("at", &View::operator[])
      .def("narrow", [](const View& view, int axis, const Tile& start, const Tile& extent,
                        const Tile& step) { return view.narrow(axis, start, extent, step); })
      .def("reinterpret", [](const View& view, Dtype dtype) { return view.reinterpret(dtype); });
  module.def(
      "load",
      [](const View& view, const Tiles& origin, const Shape& shape, const MaybeTile& mask, const MaybeTile& fill) {
        return lang::load(view, origin, shape, {mask, fill});
      },
      "view"_a, "origin"_a, "shape"_a, "mask"_a.none(), "fill"_a.none());
  module.def(
      "store",
      [](const View& view, const Tiles& origin, const Tile& value, const MaybeTile& mask) {
        lang::store(view, origin, value, {mask});
      },
      "view"_a, "origin"_a, "value"_a, "mask"_a.none());
}

lang::TileOrView to_tile_or_view(nb::handle given) {
  return nb::isinstance<View>(given) ? lang::TileOrView(nb::cast<View>(given)) : nb::cast<Tile>(given);
}

void bind_distributions(nb::module_& module) {
  using namespace lang;
  using Distribution = Tile(const TileOrView&, const Tile&, Dtype, Where);
  for (const auto& [name, draw] : Table<Distribution>{
           {"random_bits", random_bits}, {"random_uniform", random_uniform}, {"random_normal", random_normal}}) {
    module.def(name, [call = draw](nb::handle key, const Tile& positions, Dtype dtype) {
      return call(to_tile_or_view(key), positions, dtype, {});
    });
  }
}

MaybeTile atomic(const std::string& name, const lang::Elements& dst, const AnyList& operands,
                 const lang::AtomicOptions& options) {
  using namespace lang;
  if (name == "atomic_load") return atomic_load(dst, options);
  if (name == "atomic_cas") return atomic_cas(dst, nb::cast<Tile>(operands[0]), nb::cast<Tile>(operands[1]), options);
  const TileOrView value = to_tile_or_view(operands[0]);
  if (name == "atomic_store") {
    atomic_store(dst, value, options);
    return std::nullopt;
  }
  using Update = std::function<MaybeTile(const Elements&, const TileOrView&, const AtomicOptions&, Where)>;
  // clang-format off
  const auto update = choose<Update>("an atomic", name, {
      {"atomic_add", atomic_add}, {"atomic_addx2", atomic_addx2}, {"atomic_addx4", atomic_addx4},
      {"atomic_max", atomic_max}, {"atomic_min", atomic_min}, {"atomic_exchange", lang::atomic_exchange},
      {"atomic_and", atomic_and}, {"atomic_or", atomic_or}, {"atomic_xor", atomic_xor}});
  // clang-format on
  return update(dst, value, options, {});
}

void bind_atomics(nb::module_& module) {
  module.def(
      "atomic",
      [](const std::string& name, const View& view, const std::optional<Tiles>& origin, const Shape& shape,
         const AnyList& operands, const MaybeTile& mask, int order, bool return_prev, bool use_tma) {
        return atomic(name, origin ? lang::Elements(view, *origin, shape) : view, operands,
                      {mask, static_cast<lang::MemoryOrder>(order), return_prev, use_tma});
      },
      "name"_a, "view"_a, "origin"_a.none(), "shape"_a, "operands"_a, "mask"_a.none(), "order"_a, "return_prev"_a,
      "use_tma"_a);
}

/// A region of an `if`, a `for` or a `while`. Python learns what it yields only from the others, so it can be opened
/// again; and one that is never appended leaves no trace.
class Region {
 public:
  void open() { scope_ = Recorder::current().open(ir::Opcode::if_); }
  void close() { std::ranges::move(Recorder::current().close(scope_).region.ops, std::back_inserter(region_.ops)); }

  void connect(const std::vector<Value>& arguments, const std::vector<Value>& yields) {
    region_.arguments = ids(arguments);
    region_.yields = ids(yields);
  }

  /// The results have the types that the last region yields.
  static std::vector<Value> append(const std::string& statement, const std::vector<Value>& operands,
                                   const std::vector<Region*>& regions) {
    using enum ir::Opcode;
    Recorder& recorder = Recorder::current();
    ir::Op op{choose<ir::Opcode>("a statement", statement, {{"if", if_}, {"for", for_}, {"while", while_}}),
              ids(operands)};
    for (Region* region : regions) op.regions.push_back(std::move(region->region_));
    std::vector<Value> results;
    for (const ir::Value yielded : op.regions.back().yields) {
      results.push_back({op.results.emplace_back(recorder.new_value(recorder.type(yielded)))});
    }
    recorder.append(std::move(op));
    return results;
  }

 private:
  static std::vector<ir::Value> ids(const std::vector<Value>& values) {
    std::vector<ir::Value> all(values.size());
    std::ranges::transform(values, all.begin(), &Value::value);
    return all;
  }

  lang::Scope scope_;
  ir::Region region_;
};

void bind_statements(nb::module_& module) {
  nb::class_<Region>(module, "Region")
      .def(nb::init())
      .def("open", &Region::open)
      .def("close", &Region::close)
      .def("connect", &Region::connect);
  module.def("append", Region::append);
  module.def("value_count", [] { return Recorder::current().call().kernel.types.size(); });
  module.def(
      "argument",
      [](Dtype dtype, const Shape& shape, nb::handle number) {
        return Value{Recorder::current().new_value({dtype, shape}), to_scalar(number)};
      },
      "dtype"_a, "shape"_a, "number"_a.none(), "With a number, it gives way to other dtypes as that does.");
  module.def("common_dtype", [](const Tile& a, const Tile& b) {
    Recorder& recorder = Recorder::current();
    return lang::common_dtype(recorder, "a variable", std::array{recorder.read(a), recorder.read(b)});
  });
  module.def("convert", [](const Tile& x, Dtype dtype, const Shape& shape) {
    Recorder& recorder = Recorder::current();
    return Value{recorder.broadcast(recorder.exact_value(recorder.read(x), dtype), shape)};
  });
  module.def("loop_bounds", [](const Tile& start, const Tile& stop, const Tile& step) {
    const std::vector<ir::Value> bounds = loop_bounds(Recorder::current(), start, stop, step);
    return std::vector<Value>{{bounds[0]}, {bounds[1]}, {bounds[2]}};
  });
}

void bind_block(nb::module_& module) {
  bind_table<Tile(int)>(module, {{"block_id", lang::block_id}, {"grid_size", lang::grid_size}});
  module.def("target", lang::target, nb::rv_policy::copy)
      .def("index_dtype", [] { return Recorder::current().index_dtype(); })
      .def("hint", [](int threads, int stages, bool persistent, bool prefetch,
                      int cluster) { lang::hint({threads, stages, persistent, prefetch, cluster}); })
      .def("check", [](const Tile& condition, const std::string& message,
                       const Tiles& values) { lang::check(condition, message, values); })
      .def("print", [](const std::string& message, const Tiles& values) { lang::print(message, values); })
      .def("assume_multiple", [](const Tile& x, std::int64_t by) { return lang::assume_multiple(x, by); });
  module.def("pin", [](const std::string& file, int line) {
    static auto* const files = new std::set<std::string>;  // Kernels refer to them for good. The GIL guards it.
    Recorder::current().pin({files->insert(file).first->c_str(), line});
  });
}

}  // namespace

std::optional<Tile> to_tile(nb::handle object) noexcept try {
  if (nb::isinstance<Value>(object)) return Recorder::current().declare(nb::cast<Value>(object));
  if (const std::optional<Scalar> number = to_scalar(object)) return Tile(*number);
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

void bind_lang(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def("dtype", [](const Value& x) { return Recorder::current().dtype(x); })
      .def("shape", [](const Value& x) { return to_tuple(Recorder::current().shape(x)); });
  bind_maths(module);
  bind_reductions(module);
  bind_sorts_and_scatters(module);
  bind_shaping(module);
  bind_memory(module);
  bind_distributions(module);
  bind_atomics(module);
  bind_statements(module);
  bind_block(module);
  bind_quantized(module);
}

}  // namespace tegula::python
