// What the files of the Python module share: how arguments are converted, and how errors are worded.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "core/text.h"
#include "gil.h"
#include "tegula/explain.h"
#include "tegula/ops/indexing.h"
#include "tegula/tensor.h"

namespace tegula::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_devices(nb::module_& module);
nb::class_<Tensor> bind_tensor(nb::module_& module);
void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_elementwise(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_operators(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_ordering(nb::module_& module);
void bind_convolution(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_files(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_llm(nb::module_& module);
void bind_random(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_patterns(nb::module_& module);
void bind_onnx(nb::module_& module);

/// Every call that may reach a device takes this. Operators do, when their operands are borrowed memory.
using WithoutGil = nb::call_guard<GilRelease>;

/// Not an implicit conversion, which would hide the reason that a device did not open.
using DeviceLike = std::variant<std::string, Device>;
inline Device to_device(const DeviceLike& device) {
  return std::visit([](const auto& either) { return Device(either); }, device);
}

inline TensorOptions tensor_options(std::optional<Dtype> dtype, const std::optional<DeviceLike>& device) {
  return {dtype, device ? std::optional(to_device(*device)) : std::nullopt};
}

/// The base of `Number` in tegula/_numbers.py.
struct Number : Tensor {};

using AnyList = nb::typed<nb::list, nb::any>;

using ShapeLike = std::variant<std::int64_t, Shape>;
inline Shape to_shape(const ShapeLike& shape) {
  return std::holds_alternative<Shape>(shape) ? std::get<Shape>(shape) : Shape{std::get<std::int64_t>(shape)};
}

nb::typed<nb::tuple, int, nb::ellipsis> to_tuple(const Shape& shape);

ExplainOptions explain_options(const std::string& emit, const std::optional<Target>& target,
                               const std::optional<std::string>& after);

/// The choice that an option names.
template <class Choice>
Choice choose(const char* option, const std::string& name,
              std::initializer_list<std::pair<const char*, Choice>> choices) {
  std::vector<std::string> names;
  for (const auto& [known, choice] : choices) {
    if (name == known) return choice;
    names.push_back(str('\'', known, '\''));
  }
  fail(ErrorCode::invalid_argument, option, " must be one of ", join(names, ", "), ", but is '", name, '\'');
}

inline IndexMode to_mode(const std::string& mode) {
  return choose<IndexMode>("mode", mode, {{"raise", IndexMode::raise}, {"drop", IndexMode::drop}});
}

/// A `Dtype`, its name, or NumPy's dtype of that name.
std::optional<Dtype> to_dtype(nb::handle object) noexcept;
/// A number of Python's or of NumPy's, or one under `jit`, whose trace then serves no other value.
std::optional<Scalar> to_scalar(nb::handle object) noexcept;
std::optional<TensorLike> to_tensor_like(nb::handle object) noexcept;

/// Takes an argument of a type that has no default constructor through `Convert`.
template <class T, std::optional<T> (*Convert)(nb::handle) noexcept>
struct ArgumentCaster {
  using Value = T;
  template <class Wanted>
  using Cast = nb::detail::movable_cast_t<Wanted>;
  template <class Wanted>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, std::uint8_t /*flags*/, nb::detail::cleanup_list* /*cleanup*/) noexcept {
    value = Convert(object);
    return value.has_value();
  }
  explicit operator T&() { return value.value(); }
  explicit operator T&&() { return std::move(value).value(); }

  std::optional<T> value;
};

}  // namespace tegula::python

namespace nanobind::detail {

template <>
struct type_caster<tegula::Dtype> : tegula::python::ArgumentCaster<tegula::Dtype, tegula::python::to_dtype> {
  static constexpr auto Name = io_name("tegula._core.Dtype | str", "tegula._core.Dtype");
  static handle from_cpp(tegula::Dtype dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return enum_from_cpp(&typeid(tegula::Dtype), static_cast<std::int64_t>(dtype));
  }
};

template <>
struct type_caster<tegula::Scalar> : tegula::python::ArgumentCaster<tegula::Scalar, tegula::python::to_scalar> {
  static constexpr auto Name = const_name("float");
};

template <>
struct type_caster<tegula::TensorLike>
    : tegula::python::ArgumentCaster<tegula::TensorLike, tegula::python::to_tensor_like> {
  static constexpr auto Name = const_name<tegula::Tensor>() + const_name(" | float");
};

}  // namespace nanobind::detail
