// Quantised operands of the tile language.
#include "tegula/quantized.h"

#include <algorithm>
#include <array>

#include "lang.h"

namespace tegula::python {
namespace {

using lang::Encoding;
using lang::QuantizedTile;
using lang::Tile;
using MaybeTile = std::optional<Tile>;
using Fields = nb::typed<nb::dict, std::string, nb::any>;

constexpr auto encodings = std::to_array<std::pair<std::string_view, Encoding>>({
    {"unsigned", Encoding::unsigned_integer},
    {"signed", Encoding::signed_integer},
    {"e2m1", Encoding::e2m1},
    {"e4m3fn", Encoding::e4m3fn},
    {"e5m2", Encoding::e5m2},
});

/// From the fields of a `tegula.lang.QuantizedTile`, for the length of one call.
QuantizedTile to_quantized(const Fields& fields) {
  const auto tile = [&](const char* name) { return nb::cast<MaybeTile>(fields[name]); };
  const auto number = [&](const char* name) { return nb::cast<int>(fields[name]); };
  std::optional<Encoding> encoding;
  if (const auto name = nb::cast<std::optional<std::string>>(fields["encoding"])) {
    const auto* found = std::ranges::find(encodings, *name, [](const auto& entry) { return entry.first; });
    lang::Recorder::current().require(found != encodings.end(), "a quantised tile: the encoding '", *name,
                                      "' is none of unsigned, signed, e2m1, e4m3fn and e5m2");
    encoding = found->second;
  }
  return {.codes = nb::cast<Tile>(fields["codes"]),
          .scales = tile("scales"),
          .zeros = tile("zeros"),
          .offsets = tile("offsets"),
          .bits = number("bits"),
          .encoding = encoding,
          .table = tile("table"),
          .interleave = number("interleave"),
          .high_bits = tile("high_bits"),
          .axis = number("axis")};
}

Fields to_fields(const QuantizedTile& x) {
  Fields fields;
  fields["codes"] = x.codes;
  fields["scales"] = x.scales;
  fields["zeros"] = x.zeros;
  fields["offsets"] = x.offsets;
  fields["bits"] = x.bits;
  fields["table"] = x.table;
  fields["interleave"] = x.interleave;
  fields["high_bits"] = x.high_bits;
  for (const auto& [name, encoding] : encodings) {
    if (encoding == x.encoding) fields["encoding"] = std::string(name);
  }
  return fields;
}

}  // namespace

void bind_quantized(nb::module_& module) {
  module.def("quantized_shape", [](const Fields& x) { return to_quantized(x).shape(); })
      .def("dequantize", [](const Fields& x) { return dequantize(to_quantized(x)); })
      .def("partial_dots", [](const Tile& a, const Fields& b) { return partial_dots(a, to_quantized(b)); })
      .def("lookup_table", [](const std::vector<float>& values) { return lang::lookup_table(values); });
  module.def("load_packed",
             [](const lang::View& words, const std::string& type, std::int64_t length, const std::vector<Tile>& origin,
                const Shape& shape) { return to_fields(lang::load_packed(words, type, length, origin, shape)); });
  module.def(
      "dot_quantized",
      [](const Tile& plain, const Fields& quantized, bool on_the_left, const MaybeTile& sum) {
        return on_the_left ? dot(to_quantized(quantized), plain, sum) : dot(plain, to_quantized(quantized), sum);
      },
      "plain"_a, "quantized"_a, "on_the_left"_a, "sum"_a.none());
}

}  // namespace tegula::python
