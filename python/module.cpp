// The module `tegula._core`, with its dtypes and errors.
#include "binding.h"
#include "lang.h"
#include "training.h"
#include "transforms.h"

namespace tegula::python {
namespace {

bool is_instance(nb::handle object, const char* module, const char* type) {
  return nb::isinstance(object, nb::module_::import_(module).attr(type));
}

void bind_errors(nb::module_& module) {
  nb::enum_<ErrorCode>(module, "ErrorCode", "The kind of an `Error`.")
      .value("invalid_argument", ErrorCode::invalid_argument)
      .value("out_of_range", ErrorCode::out_of_range)
      .value("unsupported", ErrorCode::unsupported)
      .value("unavailable", ErrorCode::unavailable)
      .value("not_found", ErrorCode::not_found)
      .value("invalid_file", ErrorCode::invalid_file)
      .value("io", ErrorCode::io)
      .value("out_of_memory", ErrorCode::out_of_memory)
      .value("device_lost", ErrorCode::device_lost)
      .value("cancelled", ErrorCode::cancelled)
      .value("internal", ErrorCode::internal);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      // Ctrl-C ends work with this error.
      if (error.code() == ErrorCode::cancelled && PyErr_CheckSignals() != 0) return;
      // A message may quote a damaged file.
      const std::string_view text = error.what();
      const auto message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
      const nb::object type = nb::module_::import_("tegula._error").attr("Error");
      PyErr_SetObject(type.ptr(), type(error.code(), message).ptr());
    }
  });
}

Dtype meeting_dtype(const nb::args& arguments) {
  require(!arguments.empty(), "result_type: needs a tensor or a dtype");
  Dtype common = bool_;
  for (const nb::handle argument : arguments) {
    const std::optional<Dtype> dtype =
        nb::isinstance<Tensor>(argument) ? nb::cast<const Tensor&>(argument).dtype() : to_dtype(argument);
    if (!dtype) throw nb::next_overload();
    common = result_type(common, *dtype);
  }
  return common;
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<Dtype> dtypes(module, "Dtype", "The type of a tensor's elements.");
  for (int i = 0; i <= static_cast<int>(float64); ++i) {
    const auto dtype = static_cast<Dtype>(i);
    dtypes.value(std::string(to_string(dtype)).c_str(), dtype);
  }
  dtypes.def_prop_ro("itemsize", itemsize, "Bytes in one element.")
      .def("__str__", [](Dtype dtype) { return str(dtype); })
      .def("__repr__", [](Dtype dtype) { return str("tegula.", dtype); });
  module.def("result_type", meeting_dtype,
             nb::sig("def result_type(*arrays_and_dtypes: Tensor | Dtype | str) -> Dtype"),
             "The dtype in which tensors and dtypes meet.");
}

}  // namespace

nb::typed<nb::tuple, int, nb::ellipsis> to_tuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

std::optional<Dtype> to_dtype(nb::handle object) noexcept try {
  std::int64_t value = 0;
  if (nb::detail::enum_from_python(&typeid(Dtype), object.ptr(), &value, 0)) return static_cast<Dtype>(value);
  if (object.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(object)) return parse_dtype(nb::cast<std::string>(object));
  return parse_dtype(nb::cast<std::string>(nb::module_::import_("numpy").attr("dtype")(object).attr("name")));
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<Scalar> to_scalar(nb::handle object) noexcept try {
  if (nb::isinstance<nb::bool_>(object)) return object.is(Py_True);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::int_>(object)) {
    std::int64_t value = 0;
    return nb::try_cast(object, value) ? Scalar(value) : Scalar(nb::cast<std::uint64_t>(object));
  }
  if (nb::isinstance<Number>(object)) return to_scalar(object.attr("item")());
  if (!is_instance(object, "numpy", "generic")) return std::nullopt;
  const nb::object plain = object.attr("item")();
  return plain.type().is(object.type()) ? std::nullopt : to_scalar(plain);
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<TensorLike> to_tensor_like(nb::handle object) noexcept {
  if (nb::isinstance<Tensor>(object) && nb::inst_ready(object)) return *nb::inst_ptr<Tensor>(object);
  return to_scalar(object);
}

NB_MODULE(_core, module) {
  // The warnings would print at exit for any tensor that is still held.
  nb::set_leak_warnings(false);
  module.attr("_version") = TEGULA_VERSION;
  watch_interpreter();
  bind_errors(module);
  bind_dtypes(module);
  bind_devices(module);
  nb::class_<Tensor> tensor = bind_tensor(module);
  bind_dlpack(module, tensor);
  bind_elementwise(module, tensor);
  bind_operators(module, tensor);
  bind_ordering(module);
  bind_convolution(module);
  bind_patterns(module);
  bind_jit(module);
  bind_snapshot(module);
  bind_transforms(module);
  bind_profile(module);
  nb::module_ lang = module.def_submodule("_lang");
  bind_lang(lang);
  bind_launch(lang);
  bind_files(module);
  nb::module_ llm = module.def_submodule("_llm");
  bind_tokenizer(llm);
  bind_llm(llm);
  nb::module_ random = module.def_submodule("_random");
  bind_random(random);
  nb::module_ training = module.def_submodule("_training");
  bind_training(training);
  nb::module_ linalg = module.def_submodule("_linalg");
  bind_linalg(linalg);
  nb::module_ onnx = module.def_submodule("_onnx");
  bind_onnx(onnx);
}

}  // namespace tegula::python
