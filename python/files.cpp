// `load`, `save`, `export_web`, and the module behind `tegula.hub`.
#include "tegula/hub.h"
#include "tegula/io.h"
#include "tegula/web.h"
#include "text.h"

namespace tegula::python {
namespace {

using Metadata = decltype(SaveOptions::metadata);
using ProgressCallback = nb::typed<nb::callable, nb::object(hub::Progress)>;

std::string resolve(const Path& name_or_path, const std::string& revision, bool weights,
                    const std::optional<ProgressCallback>& on_progress) {
  const auto report = [&](const hub::Progress& progress) {
    const GilAcquire acquired;
    if (on_progress) (*on_progress)(hub::Progress(progress));
  };
  return hub::resolve(name_or_path.text,
                      {.revision = revision, .weights = weights, .on_progress = report, .poll = yield_to_interpreter});
}

using Named = std::map<std::string, Tensor>;

void export_function(const Path& folder, const nb::typed<nb::callable, Named(Named)>& function,
                     const nb::typed<nb::dict, std::string, nb::any>& arguments) {
  std::map<std::string, TensorLike> inputs;
  for (const auto& [name, argument] : arguments) {
    std::optional<TensorLike> value = to_tensor_like(argument);
    if (!value) fail(ErrorCode::invalid_argument, "export_web: no dtype holds ", nb::repr(argument).c_str());
    inputs.emplace(nb::cast<std::string>(name), std::move(*value));
  }
  const auto body = [&](const Named& stand_ins) {
    const GilAcquire acquired;
    return nb::cast<Named>(function(Named(stand_ins)));
  };
  const GilRelease released;
  export_web(folder.text, body, inputs);
}

}  // namespace

std::optional<Path> to_path(nb::handle object) noexcept try {
  const auto bytes = nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(object));
  return Path{{bytes.c_str(), bytes.size()}};
} catch (const std::exception&) {
  return std::nullopt;
}

std::string resolve_model(const Path& name_or_path, bool weights, hub::Kind kind) {
  return hub::resolve(name_or_path.text, {.weights = weights, .poll = yield_to_interpreter, .kind = kind});
}

void bind_files(nb::module_& module) {
  module.def(
      "load",
      [](const Path& path, const std::optional<DeviceLike>& device, bool mmap) {
        return load(path.text, {tensor_options({}, device).device, mmap});
      },
      "path"_a, nb::kw_only(), "device"_a = nb::none(), "mmap"_a = false, WithoutGil(),
      "The tensors in an .npy, .npz, GGUF or safetensors file, in an index's shards, or in a model's folder.\n\n"
      "With `mmap` the CPU uses them where they lie in the file, which nothing may then write into or shorten.");
  nb::class_<PackedTensor>(module, "PackedTensor", "Quantised matrices as a device holds them, for `tl.load_packed`.")
      .def(nb::init<Tensor, std::string, std::int64_t>(), "words"_a, "type"_a, "length"_a)
      .def_ro("words", &PackedTensor::words, nb::rv_policy::copy, "uint32 [..., rows, words of a row].")
      .def_ro("type", &PackedTensor::type, "GGUF's name for it, such as 'Q4_K'.")
      .def_ro("length", &PackedTensor::length, "How many weights a row has.");
  module.def("quantized_matmul", quantized_matmul, "x"_a, "w"_a, WithoutGil(), "`x @ w.T`, for one packed matrix.");
  module.def(
      "load_packed",
      [](const Path& path, const std::optional<DeviceLike>& device) {
        return load_packed(path.text, {tensor_options({}, device).device});
      },
      "path"_a, nb::kw_only(), "device"_a = nb::none(), WithoutGil(),
      "The quantised tensors of a GGUF file, still packed. It leaves out the others.");
  module.def(
      "save",
      [](const Path& path, const std::map<std::string, Tensor>& tensors, const std::optional<Metadata>& metadata) {
        save(path.text, tensors, {metadata.value_or(Metadata())});
      },
      "path"_a, "tensors"_a, nb::kw_only(), "metadata"_a = nb::none(), WithoutGil(),
      "Writes a safetensors file. It takes the place of the old one only when it is whole and on the disk.");
  module.def("_export_web", export_function, "folder"_a, "function"_a, "inputs"_a);

  nb::module_ submodule = module.def_submodule("_hub");
  nb::class_<hub::Progress>(submodule, "Progress", "How far the download of one file has come.")
      .def_ro("file", &hub::Progress::file)
      .def_ro("received", &hub::Progress::received)
      .def_ro("total", &hub::Progress::total, "0 if the hub does not say.");
  submodule.def(
      "resolve", resolve, "name_or_path"_a, nb::kw_only(), "revision"_a = "main", "weights"_a = true,
      "on_progress"_a = nb::none(), WithoutGil(),
      "The local folder of a model. A name on the hub is downloaded into Hugging Face's cache, unless it is there.");
}

}  // namespace tegula::python
