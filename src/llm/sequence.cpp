#include "llm/sequence.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "tegula/ops.h"
#include "tegula/random.h"

namespace tegula::llm {

void Sequence::grow(std::int64_t capacity) {
  cache_.resize(decoder_->cache_tensors());
  for (Tensor& tensor : cache_) {
    Tensor larger = zeros(decoder_->cache_shape(capacity), {.dtype = decoder_->dtype(), .device = decoder_->device()});
    if (tensor.has_value()) larger = update_slice(larger, tensor, {0, 0, 0, 0});
    tensor = contiguous(std::exchange(larger, {}));
    // One at a time, so that the two caches are never both whole.
    eval({tensor});
  }
}

void Sequence::set_sampling(const Sampling& sampling, std::uint64_t seed) {
  stages_ = SamplingStages(sampling);
  sampling_ = {.settings = to_tensor(sampling, decoder_->device()), .key = random::key(seed, decoder_->device())};
}

void Sequence::assign(std::span<const TokenId> tokens) {
  const TensorOptions there{.device = decoder_->device()};
  std::vector<TokenId> padded(capacity());
  std::ranges::copy(tokens, padded.begin());
  tokens_ = asarray(padded, {capacity()}, there);
  length_ = asarray(std::vector{static_cast<std::int32_t>(tokens.size())}, {1}, there);
  if (stages_.penalty) {
    std::vector<std::int32_t> seen(decoder_->config.vocab_size);
    for (const TokenId token : tokens) seen[token] = 1;
    sampling_.seen = asarray(seen, {std::ssize(seen)}, there);
  }
}

void Sequence::advance(std::int64_t width) {
  const Tensor start = maximum(length_ - width, 0);
  const Tensor ids = take(tokens_, start + arange(width, {.dtype = int32, .device = decoder_->device()}));
  Tensor hidden = decoder_->hidden_states(expand_dims(ids), start, cache_);
  if (width > 1) hidden = take(hidden, length_ - 1 - start, {.axis = 1});

  // A token's noise depends on its position, and not on how the text before it was cut into steps.
  SamplingInputs inputs = sampling_;
  if (stages_.random) inputs.key = random::fold_in(inputs.key, length_);
  const Tensor token = sample(reshape(decoder_->logits(hidden), {-1}), stages_, inputs);

  if (stages_.penalty) sampling_.seen = update_slice(sampling_.seen, ones_like(token), {token});
  tokens_ = update_slice(tokens_, token, {length_});
  length_ = length_ + 1;
}

std::vector<Tensor*> Sequence::state() {
  std::vector<Tensor*> tensors{&tokens_, &length_};
  if (stages_.penalty) tensors.push_back(&sampling_.seen);
  for (Tensor& tensor : cache_) tensors.push_back(&tensor);
  return tensors;
}

std::vector<JitCache::Argument> Sequence::take_arguments() {
  std::vector<JitCache::Argument> arguments{{sampling_.settings}, {sampling_.key}};
  for (Tensor* tensor : state()) arguments.push_back({std::exchange(*tensor, {}), /*donated=*/true});
  return arguments;
}

JitCache::Body Sequence::body(std::int64_t width) const {
  return [this, width](const std::vector<Tensor>& arguments) {
    Sequence traced = *this;
    auto argument = arguments.begin();
    traced.sampling_.settings = *argument++;
    traced.sampling_.key = *argument++;
    for (Tensor* tensor : traced.state()) *tensor = *argument++;
    traced.advance(width);
    JitCache::Results results;
    for (const Tensor* tensor : traced.state()) results.tensors.push_back(*tensor);
    return results;
  };
}

void Sequence::step(std::int64_t width) {
  JitCache::Results results = programs_.call(take_arguments(), str(width, ' ', stages_.key()), body(width));
  for (auto result = results.tensors.begin(); Tensor* tensor : state()) *tensor = std::move(*result++);
}

Explanation Sequence::explain(const ExplainOptions& options) && {
  return JitCache::explain(take_arguments(), body(1), options);
}

}  // namespace tegula::llm
