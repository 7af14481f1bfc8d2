#include "llm/layers/latent_attention.h"

#include "tegula/ops.h"

namespace tegula::llm {

Tensor LatentAttention::operator()(const Tensor& x, Step& step) const {
  const std::vector<Tensor> parts = inputs(x);
  const Tensor queries = query ? (*query)(query_norm(parts[0])) : parts[0];
  const std::vector<Tensor> q =
      split(split_heads(queries, settings.key_size + settings.rope_size), {settings.key_size}, -1);
  const std::vector<Tensor> k = split(expand_dims(parts[1], 1), {settings.rank}, -1);
  step.append({slot}, {concat({latent_norm(k[0]), settings.rope(k[1], step)}, -1)});

  const Tensor mixed = step.attend(concat({matmul(q[0], matrix_transpose(to_latent)), settings.rope(q[1], step)}, -1),
                                   slot, slot, {.scale = settings.scale}, settings.rank);
  return output(join_heads(matmul(mixed, matrix_transpose(from_latent))));
}

LatentAttention load_latent_attention(const Loader& layer, const Config& config, const LatentSettings& settings) {
  const std::int64_t hidden = config.hidden_size, heads = config.heads, rank = settings.rank;
  const std::int64_t keys = settings.key_size, values = settings.value_size, kept = rank + settings.rope_size;
  require_head_size(layer.settings(), "kv_lora_rank + qk_rope_head_dim", kept);
  const std::int64_t queries = heads * (keys + settings.rope_size);
  const Projection latent{{"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"}, kept};
  // These norms do not follow the model's setting.
  Config inner = config;
  inner.norm_eps = 1e-6;

  LatentAttention module{.settings = settings};
  if (const std::optional<std::int64_t> short_form = settings.query_rank) {
    module.inputs =
        load_projections(layer, {{{"self_attn.q_a_proj", "attn_q_a"}, *short_form}, latent}, hidden, {settings.bias});
    module.query_norm = load_norm(layer, inner, {"self_attn.q_a_layernorm", "attn_q_a_norm"}, short_form);
    module.query = load_linear(layer, {{"self_attn.q_b_proj", "attn_q_b"}, queries}, *short_form);
  } else {
    module.inputs = {{load_linear(layer, {{"self_attn.q_proj", "attn_q"}, queries}, hidden),
                      load_linear(layer, latent, hidden, {settings.bias})},
                     {queries, kept}};
  }
  module.latent_norm = load_norm(layer, inner, {"self_attn.kv_a_layernorm", "attn_kv_a_norm"}, rank);

  if (const Name to_latent{"", "attn_k_b.weight"}; layer.has(to_latent)) {
    module.to_latent = layer.tensor({{to_latent, {heads, rank, keys}}});
    module.from_latent = layer.tensor({{{"", "attn_v_b.weight"}, {heads, values, rank}}});
  } else {
    Weight both{{"self_attn.kv_b_proj.weight", "attn_kv_b.weight"}, {heads * (keys + values), rank}};
    const auto by_head = [=](const Tensor& rows) { return split(reshape(rows, {heads, -1, rank}), {keys}, 1); };
    both.prepare = [=](const Tensor& rows) { return matrix_transpose(by_head(rows)[0]); };
    module.to_latent = layer.tensor({both});
    both.prepare = [=](const Tensor& rows) { return by_head(rows)[1]; };
    module.from_latent = layer.tensor({both});
  }
  module.output = load_linear(layer, {{"self_attn.o_proj", "attn_output"}, hidden}, heads * values, {settings.bias});
  module.slot = layer.declare({State::Kind::history, {1, kept}, layer.dtype()});
  return module;
}

}  // namespace tegula::llm
