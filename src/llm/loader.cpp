#include "llm/loader.h"

#include <algorithm>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "formats/gguf_blocks.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using tensor::PackedMatrix;

/// A quantised model does not say what to compute in. A CPU gains nothing from half precision there.
Dtype stored_dtype(const Checkpoint& checkpoint, const Device& device) {
  const auto is_quantised = [](const auto& named) { return named.second.blocks != nullptr; };
  if (std::ranges::any_of(checkpoint.tensors, is_quantised)) {
    return device.target().has_threads() ? bfloat16 : float32;
  }
  const auto embedding = checkpoint.tensors.find(checkpoint.embedding);
  return embedding == checkpoint.tensors.end() || !is_floating(embedding->second.dtype) ? float32
                                                                                        : embedding->second.dtype;
}

/// A weight with its name in the checkpoint.
struct Part {
  std::string name;
  Weight weight;
};

}  // namespace

class Loader::Reader {
 public:
  Reader(const Checkpoint& given, const Device& chosen, std::optional<Dtype> wanted, Mode mode)
      : checkpoint(given),
        device(chosen),
        dtype(wanted.value_or(given.dtype.value_or(stored_dtype(given, chosen)))),
        mode_(mode) {
    if (dtype != float32 && dtype != float16 && dtype != bfloat16) {
      fail(ErrorCode::unsupported, checkpoint.path, ": a model's dtype must be float32, float16 or bfloat16, not ",
           dtype);
    }
  }

  const StoredTensor& find(const Part& part) {
    const auto found = checkpoint.tensors.find(part.name);
    if (found == checkpoint.tensors.end()) fail_as_missing(part.name);
    const StoredTensor& tensor = found->second;
    if (!is_floating(tensor.dtype)) {
      fail(ErrorCode::unsupported, checkpoint.path, ": the weight ", part.name, " is ", tensor.dtype, ", not floating");
    }
    if (tensor.shape != part.weight.shape) {
      fail(ErrorCode::invalid_file, checkpoint.path, ": the weight ", part.name, " has shape ", tensor.shape, ", but ",
           settings_name(), " implies ", part.weight.shape);
    }
    used.insert(&tensor);
    return tensor;
  }

  [[noreturn]] void fail_as_missing(const std::string& name) const {
    fail(ErrorCode::invalid_file, checkpoint.path, ": the weight ", name, " is missing");
  }
  const char* settings_name() const { return checkpoint.settings.is_gguf() ? "the metadata" : "config.json"; }
  bool reads() const { return mode_ == Mode::read; }
  bool is_adapted(const std::string& name) const { return checkpoint.updates.contains(name); }

  /// Null unless it stays packed.
  const BlockFormat* format_of(const Part& part) {
    return part.weight.transposed || is_adapted(part.name) ? nullptr : find(part).blocks;
  }

  Tensor tensor(const std::vector<Part>& parts, Dtype wanted) {
    const Part& first = parts.front();
    const Device here = workplace(parts, find(first).dtype != wanted || find(first).blocks || is_adapted(first.name));
    std::vector<Tensor> rows;
    rows.reserve(parts.size());
    for (const Part& part : parts) {
      const StoredTensor& stored = find(part);
      Tensor values =
          mode_ == Mode::read ? to_tensor(stored, here) : zeros(stored.shape, {.dtype = wanted, .device = here});
      if (part.weight.transposed) values = matrix_transpose(values);
      if (is_adapted(part.name) && mode_ == Mode::read) values = checkpoint.updates.at(part.name).added_to(values);
      values = astype(values, wanted);
      rows.push_back(part.weight.prepare ? part.weight.prepare(values) : values);
    }
    return join(std::move(rows));
  }

  Matrix matrix(const std::vector<Part>& parts) {
    const BlockFormat* format = format_of(parts.front());
    const auto is_alike = [&](const Part& part) { return format_of(part) == format; };
    if (format == nullptr || !std::ranges::all_of(parts, is_alike)) return tensor(parts, dtype);
    const std::int64_t length = parts.front().weight.shape.back();
    std::vector<Tensor> rows;
    rows.reserve(parts.size());
    for (const Part& part : parts) {
      Shape shape = part.weight.shape;
      shape.back() = format->packing.row(length).end / itemsize(uint32);
      const Device here = workplace(parts, false);
      const Tensor words =
          mode_ == Mode::read ? to_planes(find(part), here).words : zeros(shape, {.dtype = uint32, .device = here});
      rows.push_back(part.weight.prepare ? part.weight.prepare(words) : words);
    }
    return PackedMatrix{join(std::move(rows)), format->packing, length};
  }

  /// Some tied checkpoints store the head all the same. As in transformers, one that differs is used.
  bool head_is_embedding(const Shape& shape) {
    if (!checkpoint.tensors.contains(checkpoint.head)) return true;
    if (is_adapted(checkpoint.head) || is_adapted(checkpoint.embedding)) return false;
    const StoredTensor &a = find({checkpoint.head, {.shape = shape}}), &b = checkpoint.tensors.at(checkpoint.embedding);
    return a.dtype == b.dtype && a.blocks == b.blocks && !a.scales && a.bytes == b.bytes;
  }

  const Checkpoint& checkpoint;
  const Device device;
  const Dtype dtype;
  std::set<const StoredTensor*> used;
  std::int64_t nbytes = 0;
  std::vector<State> states;
  std::optional<std::int64_t> short_context;
  bool has_experts = false;

 private:
  /// Rearranging happens on the CPU, so that no device holds both forms.
  Device workplace(const std::vector<Part>& parts, bool converted) const {
    const Weight& first = parts.front().weight;
    const bool ready = parts.size() == 1 && !first.transposed && !first.prepare && !converted;
    return ready || device.name() == "cpu" ? device : tegula::device("cpu");
  }

  /// Puts `rows` on the device, one below the other.
  Tensor join(std::vector<Tensor> rows) {
    Shape shape = rows.front().shape();
    for (const Tensor& further : std::span(rows).subspan(1)) shape.front() += further.shape(0);
    Tensor weight = zeros(shape, {.dtype = rows.front().dtype(), .device = device});
    nbytes += weight.nbytes();
    if (mode_ == Mode::inspect) return weight;
    weight = (rows.size() == 1 ? contiguous(rows.front()) : concat(rows)).to_device(device);
    rows.clear();
    eval({weight});
    return weight;
  }

  Mode mode_;
};

Loader::Loader(const Checkpoint& checkpoint, const Device& device, std::optional<Dtype> dtype, Mode mode)
    : reader_(std::make_shared<Reader>(checkpoint, device, dtype, mode)), scope_(checkpoint.prefix) {}

const Settings& Loader::settings() const { return reader_->checkpoint.settings; }
const Device& Loader::device() const { return reader_->device; }
Dtype Loader::dtype() const { return reader_->dtype; }
bool Loader::reads() const { return reader_->reads(); }
std::int64_t Loader::nbytes() const { return reader_->nbytes; }
const std::vector<State>& Loader::states() const { return reader_->states; }

std::optional<std::int64_t> Loader::short_context() const { return reader_->short_context; }
void Loader::declare_experts() const { reader_->has_experts = true; }
bool Loader::has_experts() const { return reader_->has_experts; }

void Loader::declare_short_context(std::int64_t length) const {
  if (reader_->short_context.value_or(length) != length) {
    fail(ErrorCode::unsupported, reader_->checkpoint.path, ": the layers differ in original_max_position_embeddings");
  }
  reader_->short_context = length;
}

int Loader::declare(State state) const {
  reader_->states.push_back(std::move(state));
  return static_cast<int>(reader_->states.size()) - 1;
}

std::string Loader::full_name(const Name& name) const {
  const std::string& own = is_gguf() ? name.gguf : name.transformers;
  return own.empty() ? own : scope_ + own;
}

std::vector<Loader> Loader::layers(std::int64_t count, const Name& list) const {
  std::vector<Loader> loaders(count, *this);
  for (std::int64_t i = 0; i < count; ++i) {
    loaders[i].scope_ = str(full_name(list), '.', i, '.');
    loaders[i].index_ = i;
  }
  return loaders;
}

Loader Loader::model() const {
  Loader body = *this;
  body.scope_ = reader_->checkpoint.prefix;
  return body;
}

const Shape* Loader::shape_of(const Name& name) const {
  const StoredTensors& tensors = reader_->checkpoint.tensors;
  const std::string full = full_name(name);
  const auto found = tensors.find(full);
  return full.empty() || found == tensors.end() ? nullptr : &found->second.shape;
}

bool Loader::has(const Name& name) const { return shape_of(name) != nullptr; }

bool Loader::is_quantised(const Name& name) const {
  return has(name) && reader_->checkpoint.tensors.at(full_name(name)).blocks != nullptr;
}

bool Loader::are_packed_alike(const Weight& a, const Weight& b) const {
  const BlockFormat* format = reader_->format_of({full_name(a.name), a});
  return reader_->format_of({full_name(b.name), b}) == format;
}

Tensor Loader::tensor(const std::vector<Weight>& parts, std::optional<Dtype> wanted) const {
  std::vector<Part> named;
  named.reserve(parts.size());
  for (const Weight& part : parts) named.push_back({full_name(part.name), part});
  return reader_->tensor(named, wanted.value_or(dtype()));
}

Matrix Loader::matrix(const std::vector<Weight>& parts) const {
  std::vector<Part> named;
  named.reserve(parts.size());
  for (const Weight& part : parts) named.push_back({full_name(part.name), part});
  return reader_->matrix(named);
}

std::array<Matrix, 2> Loader::matrix_pair(const Weight& both, bool alternating) const {
  // Plain weights may have any strides, which saves rearranging them.
  if (!alternating && reader_->format_of({full_name(both.name), both}) == nullptr) {
    const std::vector<Tensor> views = split(tensor({both}), 2, -2);
    return {views[0], views[1]};
  }
  const auto one = [&](int which) {
    Weight weight = both;
    weight.prepare = [=](const Tensor& rows) {
      return alternating ? slice(rows, -2, {.start = which, .step = 2}) : split(rows, 2, -2)[which];
    };
    return matrix({weight});
  };
  return {one(0), one(1)};
}

Matrix Loader::head(const Matrix& embedding, const Shape& shape, bool tied) const {
  const Checkpoint& checkpoint = reader_->checkpoint;
  if (!tied && checkpoint.head_is_copy) reader_->fail_as_missing(checkpoint.head);
  if (tied && reader_->head_is_embedding(shape)) return embedding;
  return reader_->matrix({{checkpoint.head, {.shape = shape}}});
}

std::vector<double> Loader::positive_numbers(const Name& name, std::int64_t count) const {
  const Part part{full_name(name), {.shape = {count}}};
  const StoredTensor& stored = reader_->find(part);
  std::vector<float> numbers(count);
  if (stored.dtype == float32 && !stored.blocks) stored.bytes.read(0, std::as_writable_bytes(std::span(numbers)));
  if (!std::ranges::all_of(numbers, [](float number) { return number > 0; })) {
    fail(ErrorCode::invalid_file, reader_->checkpoint.path, ": ", part.name, " must be ", count,
         " positive numbers of type F32");
  }
  return {numbers.begin(), numbers.end()};
}

void Loader::ignore(const Name& start) const {
  const std::string full = full_name(start);
  if (full.empty()) return;
  const StoredTensors& tensors = reader_->checkpoint.tensors;
  for (auto at = tensors.lower_bound(full); at != tensors.end() && at->first.starts_with(full); ++at) {
    reader_->used.insert(&at->second);
  }
}

void Loader::refuse_unused() const {
  constexpr std::size_t most_named = 16;
  std::vector<std::string> names;
  for (const auto& [name, tensor] : reader_->checkpoint.tensors) {
    if (!reader_->used.contains(&tensor) && !is_ignorable(name)) names.push_back(name);
  }
  const std::size_t count = names.size();
  if (count == 0) return;
  names.resize(std::min(count, most_named));
  fail(ErrorCode::unsupported, reader_->checkpoint.path, count == 1 ? " has the weight " : " has the weights ",
       join(names, ", "), count > most_named ? str(" and ", count - most_named, " more") : "",
       count == 1 ? ", which is" : ", which are", " not implemented or not in the model that ",
       reader_->settings_name(), " describes");
}

}  // namespace tegula::llm
