// Launching a kernel that Python records. tegula/lang/_kernel.py sorts its arguments.
#include <nanobind/stl/array.h>

#include "device/device.h"
#include "lang.h"
#include "tensor/borrow.h"
#include "tensor/launcher.h"

namespace tegula::python {
namespace {

using tensor::Launcher;
using tensor::TracedNumbers;
using Body = nb::typed<nb::callable, void(AnyList)>;
using Extents = std::array<std::int64_t, 3>;

void record(const Body& body, const std::vector<KernelParameter>& parameters) {
  const GilAcquire acquired;
  try {
    body(nb::cast(parameters, nb::rv_policy::copy));
  } catch (const nb::python_error&) {
    // The kernel is then recorded again, with an index dtype that may cure the error.
    if (!lang::Recorder::current().needs_wider_index()) throw;
  }
}

KernelArgument to_argument(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::isinstance<Out>(object)) return nb::cast<Out>(object);
  if (nb::isinstance<Inout>(object)) return nb::cast<Inout>(object);
  if (const std::optional<Scalar> number = to_scalar(object)) return *number;
  fail(ErrorCode::invalid_argument, "launch: no run-time scalar holds ", nb::repr(object).c_str());
}

/// It refers to `body`.
tensor::LaunchRequest to_request(const Body& body, Extents grid, const AnyList& arguments,
                                 const std::optional<Device>& device, const std::vector<int>& in_place) {
  tensor::LaunchRequest request{
      [&body](const auto& parameters) { record(body, parameters); }, {grid[0], grid[1], grid[2]}, {}, device, in_place};
  for (const nb::handle argument : arguments) request.arguments.push_back(to_argument(argument));
  return request;
}

nb::object to_python(Scalar number) {
  if (number.dtype() == bool_) return nb::bool_(number.to<bool>());
  if (number.dtype() == float64) return nb::float_(number.to<double>());
  return number.dtype() == uint64 ? nb::int_(number.to<std::uint64_t>()) : nb::int_(number.to<std::int64_t>());
}

/// `function` of a list of numbers, as a function of Python's that takes them one by one.
nb::object to_python(TracedNumbers::Formula function) {
  return nb::cpp_function([function = std::move(function)](const nb::args& given) {
    std::vector<Scalar> numbers;
    for (const nb::handle number : given) numbers.push_back(nb::cast<Scalar>(number));
    return to_python(function(numbers));
  });
}

/// It refers to `traced`, which has methods of the same names.
TracedNumbers to_traced_numbers(nb::handle traced) {
  return {[traced](int place) {
            const GilAcquire acquired;
            return nb::cast<Tensor>(traced.attr("argument")(place));
          },
          [traced](const TracedNumbers::Formula& formula) {
            const GilAcquire acquired;
            return nb::cast<Tensor>(traced.attr("derive")(to_python(formula)));
          },
          [traced](const TracedNumbers::Formula& formula) {
            const GilAcquire acquired;
            traced.attr("guard")(to_python(formula));
          }};
}

}  // namespace

void bind_launch(nb::module_& module) {
  nb::class_<Out>(module, "Out", "A new array for a kernel to write. `out` makes one.")
      .def(
          "__init__",
          [](Out* self, const ShapeLike& shape, Dtype dtype, nb::handle fill) {
            const std::optional<Scalar> number = to_scalar(fill);
            require(number || fill.is_none(), "out: fill must be a number, not ", nb::repr(fill).c_str());
            new (self) Out{to_shape(shape), dtype, number};
          },
          "shape"_a, "dtype"_a, "fill"_a.none());
  nb::class_<Inout>(module, "Inout").def(nb::init<Tensor>());

  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<std::string, std::vector<std::string>>())
      .def(
          "launch",
          [](const Launcher& self, const Body& body, Extents grid, const AnyList& arguments,
             const std::optional<Device>& device, const std::vector<int>& in_place, nb::handle traced) {
            tensor::LaunchRequest request = to_request(body, grid, arguments, device, in_place);
            if (!traced.is_none()) request.traced = to_traced_numbers(traced);
            const GilRelease released;
            return self.launch(request);
          },
          "body"_a, "grid"_a, "arguments"_a, "device"_a.none(), "in_place"_a, "traced"_a.none())
      .def(
          "explain",
          [](const Launcher& self, const Body& body, Extents grid, const AnyList& arguments,
             const std::optional<Device>& device, const std::vector<int>& in_place, const std::string& emit,
             const std::optional<Target>& target, const std::optional<std::string>& after) {
            return self.explain(to_request(body, grid, arguments, device, in_place),
                                explain_options(emit, target, after));
          },
          "body"_a, "grid"_a, "arguments"_a, "device"_a.none(), "in_place"_a, "emit"_a, "target"_a.none(),
          "after"_a.none());

  module.def("stands_for_number", [](const Tensor& x) { return x.node()->weak && x.ndim() == 0; });
  module.def("device_of", [](const Tensor& x) { return x.node()->value->device; });
  module.def("borrow_again", tensor::borrow_again, WithoutGil());
  module.def(
      "precede", [](const Device& device, std::intptr_t stream) { device.backend()->precede(stream); }, WithoutGil());
}

}  // namespace tegula::python
