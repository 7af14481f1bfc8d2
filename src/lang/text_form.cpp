#include <cmath>
#include <utility>

#include "core/number.h"
#include "core/text.h"
#include "lang/ir.h"

namespace tegula::ir {
namespace {

std::string constant_text(std::uint64_t bits, Dtype dtype) {
  const Scalar value = from_bits(bits, dtype);
  if (dtype == bool_) return bits != 0 ? "true" : "false";
  if (is_integer(dtype)) return integer_text(value);
  return std::isnan(value.to<double>()) ? str("nan(", bits, ")") : str(value.to<double>());
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), numbers_(kernel.types.size(), -1) {}

  std::string print() && {
    put("kernel index ", to_string(kernel_.index_dtype), ", grid rank ", kernel_.grid_rank);
    if (kernel_.hints.threads != 0) put(", threads ", kernel_.hints.threads);
    if (kernel_.hints.stages != 0) put(", stages ", kernel_.hints.stages);
    if (kernel_.hints.persistent) put(", persistent");
    if (kernel_.hints.prefetch) put(", prefetch");
    if (kernel_.hints.cluster != 0) put(", cluster ", kernel_.hints.cluster);
    put("\n");
    for (int index = 0; const BufferParameter& buffer : kernel_.buffers) {
      put("buffer @", index++, buffer.writable ? " writable" : " read-only", ", aligned to ", buffer.alignment);
      if (!buffer.ascending) put(", descending");
      if (buffer.bindings != 1) put(", bindings ", buffer.bindings);
      put("\n");
    }
    if (!kernel_.scalars.empty()) {
      put("scalars ");
      list(kernel_.scalars, [&](Dtype dtype) { put(to_string(dtype)); });
      put("\n");
    }
    region(kernel_.body, "");
    put("\n");
    return std::move(text_);
  }

 private:
  void append(std::string_view text) { text_ += text; }
  void append(std::int64_t number) { text_ += std::to_string(number); }
  void append(Value value) { put("%", numbers_[value.id]); }
  void put(const auto&... pieces) { (append(pieces), ...); }

  void list(const auto& items, const auto& show) {
    for (bool first = true; const auto& item : items) {
      if (!std::exchange(first, false)) put(", ");
      show(item);
    }
  }
  void list(const auto& items) {
    list(items, [&](const auto& item) { put(item); });
  }

  void define(const std::vector<Value>& values) {
    list(values, [&](Value value) {
      numbers_[value.id] = count_++;
      put(value, ": ", to_string(kernel_.type(value)));
    });
  }

  void quote(std::string_view text) {
    put(" \"");
    for (const char letter : text) {
      if (letter == '"' || letter == '\\' || letter == '\n') text_ += '\\';
      text_ += letter == '\n' ? 'n' : letter;
    }
    put("\"");
  }

  void access(const Op& op) {
    const Access access = Access::of(op);
    if (op.code == Opcode::atomic) {
      put(" ", to_string(op.atomic.kind), " ", to_string(op.atomic.order));
      if (op.atomic.width > 1) put(" by ", int{op.atomic.width});
      if (op.atomic.bulk) put(" in bulk");
    }
    put(" @", access.buffer, "+", access.offset, " [");
    list(access.axes, [&](const Access::Axis& axis) {
      put(axis.index);
      if (axis.tile_axis >= 0) put("+axis", axis.tile_axis);
      put(" of ", axis.size, " by ", axis.stride);
    });
    put("] mask ", access.mask, effects(op.code).writes ? " value " : " fill ", access.data);
    if (access.expected) put(" expected ", *access.expected);
  }

  void operation(const Op& op, const std::string& indent) {
    put(indent);
    define(op.results);
    put(op.results.empty() ? "" : " = ", to_string(op.code));
    if (op.code == Opcode::constant) {
      put(" ", constant_text(static_cast<std::uint64_t>(op.attributes[0]), kernel_.type(op.result()).dtype));
    } else if (is_access(op.code)) {
      access(op);
    } else {
      if (!op.operands.empty()) put(" ");
      list(op.operands);
      if (!op.attributes.empty()) {
        put(" {");
        list(op.attributes);
        put("}");
      }
    }
    if (!op.text.empty()) quote(op.text);
    for (const Region& inner : op.regions) {
      put(" ");
      region(inner, indent);
    }
    put("\n");
  }

  void region(const Region& region, const std::string& indent) {
    if (!region.arguments.empty()) {
      put("(");
      define(region.arguments);
      put(") ");
    }
    put("{\n");
    const std::string deeper = indent + "  ";
    for (const Op& op : region.ops) operation(op, deeper);
    if (!region.yields.empty()) {
      put(deeper, "yield ");
      list(region.yields);
      put("\n");
    }
    put(indent, "}");
  }

  const Kernel& kernel_;
  std::vector<int> numbers_;
  int count_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Kernel& kernel) { return Printer(kernel).print(); }

std::string to_string(const Type& type) {
  return type.shape.empty() ? std::string(to_string(type.dtype)) : str(type.dtype, type.shape);
}

std::string to_string(const Location& location) {
  return location.line > 0 ? str(location.file, ":", location.line, ": ") : "";
}

}  // namespace tegula::ir
