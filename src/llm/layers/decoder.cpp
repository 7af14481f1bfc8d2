#include "llm/layers/decoder.h"

#include <utility>

#include "core/text.h"
#include "tegula/ops.h"

namespace tegula::llm {

Tensor Residual::operator()(const Tensor& x, Step& step) const { return x + change(x, step); }

Tensor Residual::change(const Tensor& x, Step& step) const {
  const Tensor result = inner(before ? (*before)(x) : x, step);
  return scaled(after ? (*after)(result) : result, scale);
}

Tensor Decoder::hidden_states(Step step) const {
  Tensor x = scaled(look_up(embedding, step.batch().ids, dtype), embedding_scale);
  if (position_embedding) x = x + take(*position_embedding, step.positions(), {.axis = 0});
  step.embeddings = x;
  for (const Layer& layer : layers) x = layer(x, step);
  return x;
}

Tensor Decoder::logits(const Tensor& hidden) const {
  Tensor raw = scaled(wide_linear(final_norm(hidden), head), logit_scale);
  if (!logit_softcap) return raw;
  // An overflow must not pass for a large logit.
  return where(isinf(raw), raw, tanh(raw / *logit_softcap) * *logit_softcap);
}

void Decoder::require_positions(std::int64_t length) const {
  if (position_embedding && length > context_length) {
    fail(ErrorCode::out_of_range, "the model has positions for ", context_length, " tokens, not for ", length);
  }
}

Decoder load_ends(const Loader& loader, const Config& config, const DecoderNames& names) {
  const Shape table{config.vocab_size, config.hidden_size};
  Decoder decoder{loader.device(), loader.dtype(), config.vocab_size, config.context_length};
  decoder.embedding = loader.matrix({{names.embedding + ".weight", table}});
  decoder.final_norm = load_norm(loader, config, names.final_norm);
  decoder.head = loader.head(decoder.embedding, table, config.tied_embeddings);
  return decoder;
}

}  // namespace tegula::llm
