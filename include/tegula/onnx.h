// ONNX models, compiled through the same graph, fusion and kernels as any other function of tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tegula/explain.h"
#include "tegula/io.h"
#include "tegula/tensor.h"

namespace tegula::onnx {

/// A fixed extent, or the name of a free one, which may be empty.
using Dimension = std::variant<std::int64_t, std::string>;

/// An input or an output, as the model declares it.
struct TensorInfo {
  std::string name;
  Dtype dtype = float32;
  std::optional<std::vector<Dimension>> shape;  ///< Nothing if even the rank is free.
};
/// As in "input_ids: int64[batch, length]".
std::string to_string(const TensorInfo& info);

using NamedTensors = std::map<std::string, Tensor>;

/// Copies share the weights and the programs, and threads may call it at once.
class Model {
 public:
  /// In the model's order. An input that has an initializer is a constant, and is not listed.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Device& device() const;

  /// Enqueues the model, which is planned once for each set of shapes. It waits for the device only where a size or a
  /// predicate depends on the inputs' values. Inputs on another device are copied.
  NamedTensors operator()(const NamedTensors& inputs) const;

  /// The programs that a call would run, and the cuts between them. Those before a cut do run.
  Explanation explain(const NamedTensors& inputs, const ExplainOptions& options = {}) const;

  /// Not part of the stable interface.
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Copies the weights to the device. External data must lie within the model's folder, and it alone is mapped if the
/// options ask for that. All that the model needs and
/// Tegula lacks is named in one `unsupported` error.
Model load(const std::string& path, const LoadOptions& options = {});
/// The same from the contents of a file, which can have no external data.
Model load(std::span<const std::byte> bytes, const LoadOptions& options = {});

/// The operators that models may use, each with the attributes that it takes.
std::map<std::string, std::vector<std::string>> supported_operators();

}  // namespace tegula::onnx
