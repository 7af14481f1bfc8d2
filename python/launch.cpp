// Launching a kernel that Python records.
#include "lang.h"
#include "launch_arguments.h"

namespace tegula::python {
namespace {

using tensor::Launcher;
using tensor::TracedNumbers;
using Body = nb::typed<nb::callable, void(AnyList)>;

void record(const Body& body, const std::vector<KernelParameter>& parameters) {
  const GilAcquire acquired;
  try {
    body(nb::cast(parameters, nb::rv_policy::copy));
  } catch (const nb::python_error&) {
    // The kernel is then recorded again, with an index dtype that may cure the error.
    if (!lang::Recorder::current().needs_wider_index()) throw;
  }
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

/// It refers to `body`.
tensor::LaunchRequest request_for(const Body& body, LaunchArguments& arguments) {
  tensor::LaunchRequest request = arguments.take_request();
  request.body = [&body](const auto& parameters) { record(body, parameters); };
  return request;
}

AnyTuple launch(const Launcher& launcher, const Body& body, LaunchArguments& arguments, nb::handle traced) {
  tensor::LaunchRequest request = request_for(body, arguments);
  if (!traced.is_none()) request.traced = to_traced_numbers(traced);
  return arguments.finish([&] {
    const GilRelease released;
    return launcher.launch(request);
  }());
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
  nb::class_<InoutArray>(module, "Inout", "An array for a kernel to read and write. `inout` makes one.")
      .def(nb::init<nb::object>());

  nb::class_<LaunchArguments>(module, "Arguments")
      .def(nb::init<std::string, nb::handle, const AnyTuple&, const LaunchArguments::Positions&,
                    const std::optional<DeviceLike>&>(),
           "name"_a, "grid"_a, "given"_a, "fixed"_a, "device"_a.none())
      .def_prop_ro("roles", &LaunchArguments::roles)
      .def_prop_ro("constants", &LaunchArguments::constants)
      .def_prop_ro("traced_numbers", &LaunchArguments::traced_numbers);

  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<std::string, std::vector<std::string>>())
      .def("launch", launch, "body"_a, "arguments"_a, "traced"_a.none())
      .def(
          "explain",
          [](const Launcher& self, const Body& body, LaunchArguments& arguments, const std::string& emit,
             const std::optional<Target>& target, const std::optional<std::string>& after) {
            return self.explain(request_for(body, arguments), explain_options(emit, target, after));
          },
          "body"_a, "arguments"_a, "emit"_a, "target"_a.none(), "after"_a.none());
}

}  // namespace tegula::python
