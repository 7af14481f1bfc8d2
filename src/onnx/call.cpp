#include "onnx/call.h"

#include <algorithm>

#include "onnx/runner.h"

namespace tegula::onnx {

int resolve_axis(std::int64_t axis, std::int64_t rank) {
  require(axis >= -rank && axis < rank, "there is no axis ", axis, " among ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const Integers& axes, std::int64_t rank) {
  std::vector<int> resolved;
  for (const std::int64_t axis : axes) {
    resolved.push_back(resolve_axis(axis, rank));
    require(std::ranges::count(resolved, resolved.back()) == 1, "the axes ", axes, " repeat");
  }
  return resolved;
}

const Value& Call::value(int input) const {
  require(has(input), "input ", input, " is missing");
  return inputs_[input];
}

std::optional<Tensor> Call::optional(int input) const {
  return has(input) ? std::optional((*this)[input]) : std::nullopt;
}

std::vector<Tensor> Call::tensors() const {
  std::vector<Tensor> all{(*this)[0]};
  for (int input = 1; input < input_count(); ++input) all.push_back((*this)[input]);
  return all;
}

std::optional<Scalar> Call::known_number(int input, int rank) const {
  const Value& given = value(input);
  if (!given.is_known() || given.size() != 1 || std::ssize(given.shape()) > rank) return std::nullopt;
  return given.elements().front();
}

std::vector<Scalar> Call::read(int input) {
  require(value(input).size() <= max_host_elements, "input ", input, " has shape ", value(input).shape(),
          ", but the host reads at most ", max_host_elements, " elements");
  if (!value(input).is_known()) runner_.leave_segment();
  inputs_[input] = inputs_[input].read();
  return inputs_[input].elements();
}

Integers Call::read_integers(int input) {
  require(!is_floating(value(input).dtype()), "input ", input, " must be integers, not ", value(input).dtype());
  Integers integers;
  for (const Scalar element : read(input)) integers.push_back(element.to<std::int64_t>());
  return integers;
}

std::vector<double> Call::read_reals(int input) {
  std::vector<double> reals;
  for (const Scalar element : read(input)) reals.push_back(element.to<double>());
  return reals;
}

Scalar Call::read_number(int input) {
  require(value(input).size() == 1, "input ", input, " must be one number, but has shape ", value(input).shape());
  return read(input).front();
}

std::int64_t Call::read_integer(int input) {
  const Scalar number = read_number(input);
  require(!is_floating(number.dtype()), "input ", input, " must be an integer, not ", value(input).dtype());
  return number.to<std::int64_t>();
}

std::optional<Integers> Call::read_integers(int input, std::string_view attribute) {
  if (has(input)) return read_integers(input);
  return has(attribute) ? std::optional(integers(attribute)) : std::nullopt;
}

template <class T>
const T& Call::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  require(found != node_.attributes.end(), "the attribute ", name, " is missing");
  require(std::holds_alternative<T>(found->second), "the attribute ", name, " has the wrong type");
  return std::get<T>(found->second);
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute<std::int64_t>(name);
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute<double>(name);
}

std::string Call::text(std::string_view name, const char* otherwise) const {
  return otherwise != nullptr && !has(name) ? otherwise : attribute<std::string>(name);
}

Integers Call::integers(std::string_view name, const std::optional<Integers>& otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute<Integers>(name);
}

const std::vector<double>& Call::reals(std::string_view name) const { return attribute<std::vector<double>>(name); }
const Names& Call::texts(std::string_view name) const { return attribute<Names>(name); }
const Value& Call::tensor(std::string_view name) const { return attribute<Value>(name); }
const Graph& Call::graph(std::string_view name) const { return *attribute<std::shared_ptr<Graph>>(name); }

Dtype Call::dtype(std::string_view name, std::optional<Dtype> otherwise) const {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  const std::optional<Dtype> found = to_dtype(integer(name));
  if (!found) refuse(name, "=", element_type_name(integer(name)));
  return *found;
}

Values Call::run(const Graph& graph, const Values& inputs) const {
  require(inputs.size() == graph.inputs.size(), "its graph takes ", graph.inputs.size(), " inputs, not ",
          inputs.size());
  Scope scope = captured_;
  for (std::size_t i = 0; i < inputs.size(); ++i) scope[graph.inputs[i].name] = inputs[i];
  return runner_.run(graph, std::move(scope));
}

}  // namespace tegula::onnx
