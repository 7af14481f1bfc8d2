// The module behind `tegula.onnx`.
#include "tegula/onnx.h"

#include "tegula/embed.h"
#include "tegula/ops/manipulation.h"
#include "tegula/web.h"
#include "text.h"

namespace tegula::python {

static void bind_embedder(nb::module_& module) {
  using Name = std::optional<std::string>;
  nb::class_<Embedder>(module, "Embedder", "A sentence-transformers model on a device. Threads may share it.")
      .def(
          "__init__",
          [](Embedder* self, const Path& model, const std::optional<DeviceLike>& device) {
            const GilRelease released;
            const std::optional<Device> chosen = tensor_options({}, device).device;
            new (self) Embedder(resolve_model(model, /*weights=*/true, hub::Kind::embedding_model), chosen);
          },
          "name_or_path"_a, nb::kw_only(), "device"_a = nb::none())
      .def(
          "__call__",
          [](const Embedder& self, const std::string& text, const Name& prompt_name) {
            return reshape(self({&text, 1}, {prompt_name}), {self.dimension()});
          },
          "texts"_a, nb::kw_only(), "prompt_name"_a = nb::none(), WithoutGil(), "A text's float32 vector.")
      .def(
          "__call__",
          [](const Embedder& self, const std::vector<std::string>& texts, const Name& prompt_name) {
            return self(texts, {prompt_name});
          },
          "texts"_a, nb::kw_only(), "prompt_name"_a = nb::none(), WithoutGil(), "float32 [texts, dimension].")
      .def_prop_ro("dimension", &Embedder::dimension)
      .def_prop_ro("max_tokens", &Embedder::max_tokens, "A longer text is cut, as in sentence-transformers.");
}

void bind_onnx(nb::module_& module) {
  using onnx::Model;
  using onnx::TensorInfo;
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or an output, as the model declares it.")
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape, "Extents, or the names of free ones. None if even the rank is free.")
      .def("__repr__", [](const TensorInfo& info) { return to_string(info); });

  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", [](const Model& model) { return model.device(); })
      .def("__call__", &Model::operator(), WithoutGil())
      .def(
          "explain",
          [](const Model& model, const onnx::NamedTensors& inputs, const std::string& emit,
             const std::optional<Target>& target, const std::optional<std::string>& after) {
            return model.explain(inputs, explain_options(emit, target, after));
          },
          "inputs"_a, "emit"_a, "target"_a.none(), "after"_a.none(), WithoutGil());

  module.def(
      "load_bytes",
      [](const nb::bytes& contents, const std::optional<DeviceLike>& device, bool mmap) {
        const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
        const GilRelease released;
        return onnx::load(bytes, {tensor_options({}, device).device, mmap});
      },
      "contents"_a, "device"_a.none(), "mmap"_a);
  module.def(
      "load_path",
      [](const Path& path, const std::optional<DeviceLike>& device, bool mmap) {
        return onnx::load(path.text, {tensor_options({}, device).device, mmap});
      },
      "path"_a, "device"_a.none(), "mmap"_a, WithoutGil());
  module.def(
      "export_web",
      [](const Path& folder, const Model& model, const onnx::NamedTensors& inputs) {
        export_web(folder.text, model, inputs);
      },
      "folder"_a, "model"_a, "inputs"_a, WithoutGil());
  module.def("supported_operators", onnx::supported_operators,
             "The operators that models may use, each with the attributes that it takes.");
  bind_embedder(module);
}

}  // namespace tegula::python
