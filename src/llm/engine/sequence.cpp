#include "llm/engine/sequence.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "tegula/ops.h"
#include "tegula/random.h"

namespace tegula::llm {

void Sequence::set_sampling(const Sampling& sampling, std::uint64_t seed) {
  stages_ = SamplingStages(sampling);
  sampling_ = {.settings = to_tensor(sampling, decoder_->device), .key = random::key(seed, decoder_->device)};
}

Tensor Sequence::index(std::int64_t value) const {
  return asarray(std::vector{static_cast<std::int32_t>(value)}, {1}, {.device = decoder_->device});
}

void Sequence::assign(std::span<const TokenId> tokens) {
  const TensorOptions there{.device = decoder_->device};
  std::vector<TokenId> padded(cache_.capacity());
  std::ranges::copy(tokens, padded.begin());
  tokens_ = asarray(padded, {cache_.capacity()}, there);
  length_ = index(std::ssize(tokens));
  if (stages_.penalty) {
    std::vector<std::int32_t> seen(decoder_->vocab_size);
    for (const TokenId token : tokens) seen[token] = 1;
    sampling_.seen = asarray(seen, {std::ssize(seen)}, there);
  }
}

void Sequence::advance(const StepShape& shape) {
  const Tensor last = length_ - 1, start = shape.width == 1 ? last : start_;
  // The padding repeats the last token: one that the text lacks might overflow, and attention would spread the NaN.
  const Tensor positions = start + arange(shape.width, {.dtype = int32, .device = decoder_->device});
  const Tensor ids = take(tokens_, minimum(positions, last));
  Tensor hidden =
      decoder_->hidden_states({expand_dims(ids), start, length_ - start, shape.span, shape.is_long}, cache_.tensors());
  if (shape.width > 1) hidden = take(hidden, last - start, {.axis = 1});

  // A token's noise depends on its position, and not on how the text before it was cut into steps.
  SamplingInputs inputs = sampling_;
  if (stages_.random) inputs.key = random::fold_in(inputs.key, length_);
  const auto [token, valid] = sample(reshape(decoder_->logits(hidden), {-1}), stages_, inputs);

  if (stages_.penalty) sampling_.seen = update_slice(sampling_.seen, ones_like(token), {token});
  tokens_ = update_slice(tokens_, where(valid, token, no_token), {length_});
  length_ = length_ + 1;
}

std::vector<Tensor*> Sequence::state() {
  std::vector<Tensor*> tensors{&tokens_, &length_};
  if (stages_.penalty) tensors.push_back(&sampling_.seen);
  for (Tensor& tensor : cache_.tensors()) tensors.push_back(&tensor);
  return tensors;
}

std::vector<JitCache::Argument> Sequence::take_arguments() {
  std::vector<JitCache::Argument> arguments{{sampling_.settings}, {sampling_.key}, {start_}};
  for (Tensor* tensor : state()) arguments.push_back({std::exchange(*tensor, {}), /*donated=*/true});
  return arguments;
}

JitCache::Body Sequence::body(const StepShape& shape) const {
  return [this, shape](const std::vector<Tensor>& arguments) {
    Sequence traced = *this;
    auto argument = arguments.begin();
    traced.sampling_.settings = *argument++;
    traced.sampling_.key = *argument++;
    traced.start_ = *argument++;
    for (Tensor* tensor : traced.state()) *tensor = *argument++;
    traced.advance(shape);
    JitCache::Results results;
    for (const Tensor* tensor : traced.state()) results.tensors.push_back(*tensor);
    return results;
  };
}

void Sequence::step(std::int64_t start, const StepShape& shape) {
  start_ = index(start);
  step(shape);
}

void Sequence::step(const StepShape& shape) {
  const std::string key = str(shape.width, ' ', shape.span, ' ', shape.is_long, stages_.key());
  JitCache::Results results = programs_.call(take_arguments(), key, body(shape));
  for (auto result = results.tensors.begin(); Tensor* tensor : state()) *tensor = std::move(*result++);
}

Explanation Sequence::explain(const StepShape& shape, const ExplainOptions& options) && {
  start_ = index(0);
  return JitCache::explain(take_arguments(), body(shape), options);
}

}  // namespace tegula::llm
