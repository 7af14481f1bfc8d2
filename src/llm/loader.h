// What a family reads its settings and its weights with.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "llm/checkpoint.h"
#include "llm/state.h"
#include "tensor/ops/packed.h"

namespace tegula::llm {

/// [out, in], or several of those.
using Matrix = std::variant<Tensor, tensor::PackedMatrix>;

/// A weight in the checkpoint, and the shape that the settings imply for it there.
struct Weight {
  Name name;
  Shape shape;
  bool transposed = false;  ///< Its last two axes are stored the other way round, and `shape` has them so.
  /// Runs once, on the host. It may be given packed rows, unless the weight is read with `Loader::tensor`.
  std::function<Tensor(const Tensor&)> prepare = {};
};

/// Copies are cheap, and share what has been read. Names are relative to the layer, or to the model's body.
class Loader {
 public:
  enum class Mode : std::uint8_t {
    inspect,  ///< Checks each weight and counts its bytes, but gives a stand-in that takes no memory.
    read,     ///< The device never holds more than the result.
  };
  /// `checkpoint` must outlive it.
  Loader(const Checkpoint& checkpoint, const Device& device, std::optional<Dtype> dtype, Mode mode);

  const Settings& settings() const;
  bool is_gguf() const { return settings().is_gguf(); }
  const Device& device() const;
  Dtype dtype() const;
  /// Otherwise its weights are stand-ins.
  bool reads() const;

  /// One for each of the first `count` layers.
  std::vector<Loader> layers(std::int64_t count, const Name& list = {"layers", "blk"}) const;
  /// From a layer, back to the model's body.
  Loader model() const;
  /// Of this layer.
  std::int64_t index() const { return index_; }

  bool has(const Name& name) const;
  /// Null if it is missing.
  const Shape* shape_of(const Name& name) const;
  bool is_quantised(const Name& name) const;
  /// Whether the two can be parts of one matrix.
  bool are_packed_alike(const Weight& a, const Weight& b) const;

  /// The rows of `parts`, one below the other, by default in the model's dtype.
  Tensor tensor(const std::vector<Weight>& parts, std::optional<Dtype> dtype = {}) const;
  /// The same, but quantised weights stay packed if all the parts are alike, and none is adapted.
  Matrix matrix(const std::vector<Weight>& parts) const;
  /// Two matrices that are stored as one: the first above the second, or with their rows `alternating`.
  std::array<Matrix, 2> matrix_pair(const Weight& both, bool alternating = false) const;
  /// The matrix of the logits. It shares the memory of the `embedding` if the two are `tied` and do not differ.
  Matrix head(const Matrix& embedding, const Shape& shape, bool tied) const;
  /// A setting that GGUF stores as a tensor.
  std::vector<double> positive_numbers(const Name& name, std::int64_t count) const;

  /// Weights whose names start so have no part in the logits.
  void ignore(const Name& start) const;
  /// Any weight that was neither read nor ignored.
  void refuse_unused() const;
  std::int64_t nbytes() const;

  /// Gives the slot by which a layer finds this state in each `Step`.
  int declare(State state) const;
  const std::vector<State>& states() const;
  /// Notes that the layers' states are worthless once a text has more than `length` tokens.
  void declare_short_context(std::int64_t length) const;
  std::optional<std::int64_t> short_context() const;
  void declare_experts() const;
  bool has_experts() const;

 private:
  class Reader;

  /// In the checkpoint. Empty if this format has none.
  std::string full_name(const Name& name) const;

  std::shared_ptr<Reader> reader_;
  std::string scope_;
  std::int64_t index_ = 0;
};

}  // namespace tegula::llm
