// The commands on ONNX models.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tegula/explain.h"

namespace tegula::cli {

struct RunArguments {
  std::vector<std::string> inputs;  ///< Each is NAME=FILE, or a file whose arrays have the names of inputs.
  std::optional<std::string> output;
  bool profile = false;
};

/// Without inputs for a model that needs some, it lists them.
void run_onnx(const std::string& path, const std::string& device_name, const RunArguments& arguments);
/// An input that is not given is zeros, with 1 for each free extent.
void explain_onnx(const std::string& path, const std::string& device_name, const RunArguments& arguments,
                  const ExplainOptions& options);

/// Whether it ends in .onnx, in any case.
bool is_onnx_name(const std::string& path);

struct ExportArguments {
  std::string folder;
  std::map<std::string, Shape> shapes;  ///< By input.
  std::vector<std::string> inputs;      ///< As for `run`. Only their shapes count.
};

/// An extent that one input's shape gives a name serves the other inputs too.
void export_onnx(const std::string& path, const ExportArguments& arguments);

}  // namespace tegula::cli
