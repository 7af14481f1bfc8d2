// The class `Tensor`: its properties, and the ways to and from the host.
#include <nanobind/stl/tuple.h>

#include "binding.h"
#include "subscript.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/manipulation.h"
#include "tegula/ops/reduction.h"
#include "tegula/transforms.h"

namespace tegula::python {
namespace {

/// The memory of a C-contiguous Python object.
class HostBytes {
 public:
  explicit HostBytes(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
  }
  HostBytes(const HostBytes&) = delete;
  HostBytes& operator=(const HostBytes&) = delete;
  ~HostBytes() { PyBuffer_Release(&view_); }

  std::span<std::byte> span() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

nb::object to_numpy(const Tensor& x) {
  if (x.dtype() == float8_e4m3fn || x.dtype() == float8_e5m2) return to_numpy(astype(x, float32));
  // NumPy has no bfloat16, whose bits are the high half of a float32's.
  const bool widened = x.dtype() == bfloat16;
  nb::object array = nb::module_::import_("numpy").attr("empty")(x.shape(), str(widened ? uint16 : x.dtype()));
  {
    const HostBytes bytes(array);
    const GilRelease released;
    x.copy_to(bytes.span());
  }
  if (!widened) return array;
  array = array.attr("astype")("uint32");
  array <<= nb::int_(16);
  return array.attr("view")("float32");
}

nb::object to_item(const Tensor& x) {
  require(x.size() == 1, "item: a tensor of shape ", x.shape(), " is not one number");
  return to_numpy(x).attr("item")();
}

std::string represent(const Tensor& x) {
  if (!x.has_value()) return "Tensor(<donated>)";
  std::string values;
  try {
    const nb::object format = nb::module_::import_("numpy").attr("array2string");
    values = nb::cast<std::string>(format(to_numpy(stop_gradient(x)), "separator"_a = ", ", "prefix"_a = "Tensor("));
  } catch (const Error& error) {
    // What `jit` traces with has no values.
    if (error.code() != ErrorCode::invalid_argument) throw;
    values = str("<shape ", x.shape(), '>');
  }
  return str("Tensor(", values, ", dtype=", x.dtype(), ", device='", x.device().name(), "')");
}

nb::int_ to_index(const Tensor& x) {
  if (x.ndim() != 0 || !is_integer(x.dtype())) {
    throw nb::type_error(str("only an integer of rank 0 is an index, not ", x.dtype(), x.shape()).c_str());
  }
  return nb::int_(to_item(x));
}

nb::str format(const Tensor& x, const nb::str& specification) {
  if (nb::len(specification) == 0) return nb::str(represent(x).c_str());
  return nb::str(to_item(stop_gradient(x)).attr("__format__")(specification));
}

nb::bytearray to_bytes(const Tensor& x) {
  nb::bytearray buffer;
  buffer.resize(x.nbytes());
  const HostBytes bytes(buffer);
  const GilRelease released;
  x.copy_to(bytes.span());
  return buffer;
}

Tensor from_buffer(nb::handle buffer, Dtype stored, const Shape& shape, std::optional<Dtype> dtype,
                   const std::optional<DeviceLike>& device) {
  const HostBytes bytes(buffer);
  const GilRelease released;
  return from_bytes(bytes.span(), stored, shape, tensor_options(dtype, device));
}

void bind_copying(nb::class_<Tensor>& tensor) {
  using State = std::tuple<nb::bytearray, std::string, Shape, std::string>;
  tensor.def("__copy__", [](const Tensor& x) { return x; })
      .def("__deepcopy__",
           [](const Tensor& x, nb::handle /*memo*/) {
             return from_buffer(to_bytes(x), x.dtype(), x.shape(), {}, x.device());
           })
      .def("__getstate__",
           [](const Tensor& x) { return State(to_bytes(x), str(x.dtype()), x.shape(), x.device().name()); })
      .def("__setstate__", [](Tensor* x, const State& state) {
        const auto& [bytes, dtype, shape, device] = state;
        new (x) Tensor(from_buffer(bytes, parse_dtype(dtype), shape, {}, device));
      });
}

std::int64_t length(const Tensor& x) {
  if (x.ndim() == 0) throw nb::type_error("a tensor of rank 0 has no length");
  return x.shape(0);
}

void bind_conversions(nb::class_<Tensor>& tensor) {
  tensor
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false) throw nb::value_error("a tensor becomes an array by a copy; `from_dlpack` shares");
            return nb::module_::import_("numpy").attr("asarray")(to_numpy(x), dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: builtins.bool | None = None)"
                  " -> numpy.typing.NDArray[typing.Any]"))
      // After `__array__`, in whose stub it would hide the module of that name.
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "Waits for the values and copies them to the host. bfloat16 and FP8 arrive as float32.")
      .def(
          "tolist", [](const Tensor& x) { return nb::borrow<nb::any>(to_numpy(x).attr("tolist")()); },
          "The values as nested lists.")
      .def(
          "item", [](const Tensor& x) { return nb::borrow<nb::any>(to_item(x)); },
          "The one value of a tensor of size 1.")
      .def("__bool__", [](const Tensor& x) { return nb::bool_(to_item(x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(to_item(x)); })
      .def("__float__", [](const Tensor& x) { return nb::float_(to_item(x)); })
      .def("__index__", to_index)
      .def("__format__", format)
      .def("__repr__", represent);
  // NumPy's operators then defer to ours, rather than copy a tensor to the host in silence.
  tensor.attr("__array_ufunc__") = nb::none();
}

}  // namespace

nb::class_<Tensor> bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "An immutable array on a device, computed when it is read.");
  tensor.def_prop_ro("shape", [](const Tensor& x) { return to_tuple(x.shape()); })
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro("size", &Tensor::size, "The number of elements.")
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("mT", matrix_transpose, "The last two axes swapped.")
      .def_prop_ro(
          "T",
          [](const Tensor& x) {
            require(x.ndim() == 2, "T: shape ", x.shape(), " is not a matrix; use mT or permute_dims");
            return matrix_transpose(x);
          },
          "The transpose of a matrix.")
      .def(
          "to_device", [](const Tensor& x, const DeviceLike& device) { return x.to_device(to_device(device)); },
          "device"_a, WithoutGil(), "The same values on `device`.")
      .def("__getitem__", subscript, "key"_a.none())
      .def("__len__", length)
      .def(
          "__contains__", [](const Tensor& x, const TensorLike& value) { return any(equal(x, value)).item<bool>(); },
          WithoutGil())
      .def("__iter__", [](nb::handle_t<Tensor> x) -> nb::typed<nb::iterator, Tensor> {
        const nb::dict builtins = nb::builtins();
        return nb::iter(builtins["map"](x.attr("__getitem__"), builtins["range"](nb::len(x))));
      });
  bind_conversions(tensor);
  bind_copying(tensor);
  module.def("_from_bytes", from_buffer, "buffer"_a, "stored"_a, "shape"_a, "dtype"_a.none(), "device"_a.none());
  module.def("_to_bytes", to_bytes, "x"_a);
  return tensor;
}

}  // namespace tegula::python
