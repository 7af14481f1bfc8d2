#include "run.h"

#include <strings.h>

#include <algorithm>
#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <set>

#include "commands.h"
#include "devices.h"
#include "tegula/error.h"
#include "tegula/onnx.h"
#include "tegula/ops/creation.h"
#include "tegula/ops/elementwise.h"
#include "tegula/profile.h"
#include "tegula/web.h"

namespace tegula::cli {
namespace {

void add_input(onnx::NamedTensors& inputs, const std::string& name, const Tensor& tensor) {
  if (!inputs.emplace(name, tensor).second) {
    throw Error(ErrorCode::invalid_argument, "the input '" + name + "' is given twice");
  }
}

onnx::NamedTensors read_inputs(const onnx::Model& model, const std::vector<std::string>& arguments) {
  onnx::NamedTensors inputs;
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    const std::size_t equals = std::filesystem::exists(argument, ignored) ? std::string::npos : argument.find('=');
    const std::string path = argument.substr(equals + 1);
    const onnx::NamedTensors arrays = load(path, {model.device()});
    if (equals != std::string::npos) {
      const std::string name = argument.substr(0, equals);
      if (arrays.size() != 1 && !arrays.contains(name)) {
        throw Error(ErrorCode::invalid_argument, path + " has no array named '" + name + "'");
      }
      add_input(inputs, name, arrays.size() == 1 ? arrays.begin()->second : arrays.at(name));
    } else {
      const bool is_plain = arrays.size() == 1 && model.inputs().size() == 1;
      for (const auto& [name, tensor] : arrays)
        add_input(inputs, is_plain ? model.inputs().front().name : name, tensor);
    }
  }
  return inputs;
}

std::string describe(const std::string& name, const Tensor& tensor) {
  return printable(to_string(onnx::TensorInfo{name, tensor.dtype(), {{tensor.shape().begin(), tensor.shape().end()}}}));
}

/// Exporters put slashes in names, and join whole paths of modules in them.
std::string file_name(std::string name, std::set<std::string>& taken) {
  constexpr std::size_t longest = 200;
  std::ranges::replace_if(name, [](unsigned char letter) { return letter == '/' || std::iscntrl(letter) != 0; }, '_');
  if (name.size() > longest) {
    std::size_t end = longest;
    while ((name[end] & 0xC0) == 0x80) --end;  // Not within a character.
    name.resize(end);
  }
  std::string unique = name;
  for (int number = 2; !taken.insert(unique).second; ++number) unique = name + '_' + std::to_string(number);
  return unique + ".npy";
}

/// Adds the inputs whose extents are all fixed by the model, or have names that those of `inputs` have too.
void complete_inputs(const onnx::Model& model, onnx::NamedTensors& inputs) {
  std::map<std::string, std::int64_t> extents;
  for (const auto& [name, dtype, dimensions] : model.inputs()) {
    if (!inputs.contains(name) || !dimensions) continue;
    const Shape& shape = inputs[name].shape();
    for (std::size_t axis = 0; axis < std::min(shape.size(), dimensions->size()); ++axis) {
      const auto* free = std::get_if<std::string>(&(*dimensions)[axis]);
      if (free != nullptr && !free->empty()) extents.emplace(*free, shape[axis]);
    }
  }
  for (const onnx::TensorInfo& input : model.inputs()) {
    if (inputs.contains(input.name)) continue;
    const auto ask = [&] {
      return Error(ErrorCode::invalid_argument,
                   "an export has fixed shapes, so give one with --shape for the input " + to_string(input));
    };
    if (!input.shape) throw ask();
    Shape shape;
    for (const onnx::Dimension& dimension : *input.shape) {
      const auto* free = std::get_if<std::string>(&dimension);
      if (free != nullptr && !extents.contains(*free)) throw ask();
      shape.push_back(free != nullptr ? extents[*free] : std::get<std::int64_t>(dimension));
    }
    inputs[input.name] = zeros(shape, {input.dtype, model.device()});
  }
}

}  // namespace

void run_onnx(const std::string& path, const std::string& device_name, const RunArguments& arguments) {
  const onnx::Model model = onnx::load(path, {open_device(device_name)});
  if (arguments.inputs.empty() && !arguments.output && !arguments.profile && !model.inputs().empty()) {
    for (const onnx::TensorInfo& input : model.inputs()) print("input  " + printable(to_string(input)) + '\n');
    for (const onnx::TensorInfo& output : model.outputs()) print("output " + printable(to_string(output)) + '\n');
    return;
  }
  const onnx::NamedTensors inputs = read_inputs(model, arguments.inputs);
  const onnx::NamedTensors outputs = model(inputs);
  synchronize(model.device());
  if (arguments.output) std::filesystem::create_directories(*arguments.output);
  std::set<std::string> taken;
  for (const onnx::TensorInfo& info : model.outputs()) {
    Tensor tensor = outputs.at(info.name);
    const bool numpy_lacks = is_floating(tensor.dtype()) && tensor.dtype() <= bfloat16 && tensor.dtype() != float16;
    if (numpy_lacks) tensor = astype(tensor, float32);
    std::string line = describe(info.name, tensor);
    if (arguments.output) {
      const std::string file = std::filesystem::path(*arguments.output) / file_name(info.name, taken);
      save(file, {{info.name, tensor}});
      line += " in " + file;
    }
    print(line + '\n');
  }
  if (arguments.profile) std::fputs(to_string(profile([&] { model(inputs); })).c_str(), stderr);
}

void explain_onnx(const std::string& path, const std::string& device_name, const RunArguments& arguments,
                  const ExplainOptions& options) {
  const onnx::Model model = onnx::load(path, {open_device(device_name)});
  onnx::NamedTensors inputs = read_inputs(model, arguments.inputs);
  for (const auto& [name, dtype, dimensions] : model.inputs()) {
    if (inputs.contains(name) || !dimensions) continue;
    Shape shape;
    for (const onnx::Dimension& dimension : *dimensions) {
      shape.push_back(std::holds_alternative<std::int64_t>(dimension) ? std::get<std::int64_t>(dimension) : 1);
    }
    inputs[name] = zeros(shape, {dtype, model.device()});
    std::fprintf(stderr, "assuming zeros for %s\n", describe(name, inputs[name]).c_str());
  }
  const Explanation explanation = model.explain(inputs, options);
  print(printable(to_string(explanation)));
  std::fprintf(stderr, "%" PRId64 " launches of %zu kernels, with %.2f MB of intermediates\n", explanation.launches,
               explanation.kernels.size(), static_cast<double>(explanation.arena_bytes) / 1e6);
}

bool is_onnx_name(const std::string& path) {
  return strcasecmp(std::filesystem::path(path).extension().c_str(), ".onnx") == 0;
}

void export_onnx(const std::string& path, const ExportArguments& arguments) {
  if (!is_onnx_name(path)) throw Error(ErrorCode::unsupported, "export takes an .onnx file, not " + path);
  const onnx::Model model = onnx::load(path, {device("cpu")});
  onnx::NamedTensors inputs = read_inputs(model, arguments.inputs);
  for (const auto& [name, shape] : arguments.shapes) {
    const auto input = std::ranges::find(model.inputs(), name, &onnx::TensorInfo::name);
    if (input == model.inputs().end()) {
      std::string message = "there is no input '" + name + "'; the model takes";
      for (const onnx::TensorInfo& known : model.inputs()) message += "\n  " + to_string(known);
      throw Error(ErrorCode::invalid_argument, message);
    }
    add_input(inputs, name, zeros(shape, {input->dtype, model.device()}));
  }
  complete_inputs(model, inputs);
  export_web(arguments.folder, model, inputs);
  for (const auto& [name, tensor] : inputs) print("input  " + describe(name, tensor) + '\n');
  std::fprintf(stderr, "Serve %s over HTTP, and open it in a browser.\n", arguments.folder.c_str());
}

}  // namespace tegula::cli
