// A step over a batch gives each sequence what it would get alone.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "llm/layers/attention.h"
#include "llm/layers/decoder.h"
#include "llm/layers/delta_net.h"
#include "tegula/ops.h"
#include "tegula/random.h"

namespace tegula::llm {
namespace {

constexpr std::int64_t vocab_size = 50, hidden = 16, head_size = 8, span = 64;

/// It has a history, a window and two recurrent states.
Decoder random_decoder() {
  std::uint64_t seed = 0;
  const auto draw = [&](const Shape& shape) { return 0.3 * random::normal(random::key(seed++, "cpu"), shape); };
  Decoder decoder{.device = "cpu", .embedding = draw({vocab_size, hidden})};
  const auto declare = [&](const State& state) {
    decoder.states.push_back(state);
    return static_cast<int>(decoder.states.size()) - 1;
  };
  const Norm norm{1e-6};
  for (const State& state :
       {State{State::Kind::history, {1, head_size}}, {State::Kind::window, {1, head_size}, float32, 5}}) {
    decoder.add({norm, Attention{.settings = {.rope = Rope{abs(draw({head_size / 2}))}},
                                 .heads = 2,
                                 .head_size = head_size,
                                 .slots = {declare(state), declare(state)},
                                 .inputs = {{{draw({4 * head_size, hidden})}}, {hidden, head_size, head_size}},
                                 .output = {draw({hidden, hidden})}}});
  }
  const std::int64_t channels = 2 * head_size + hidden;
  decoder.add({norm, DeltaNet{.settings = {.key_heads = 1, .key_size = head_size, .heads = 2, .value_size = head_size},
                              .inputs = {{{draw({channels + hidden + 4, hidden})}}, {channels, hidden, 2, 2}},
                              .convolution = {draw({4, channels}), declare({State::Kind::recurrent, {3, channels}})},
                              .decay = stack({-abs(draw({2})), draw({2})}),
                              .norm = norm,
                              .output = {draw({hidden, hidden})},
                              .slot = declare({State::Kind::recurrent, {2, head_size, head_size}})}});
  return decoder;
}

Tensor integers(const std::vector<std::int32_t>& values) {
  return asarray(values, {std::ssize(values)}, {.device = "cpu"});
}

Tensor tokens(std::int64_t sequence, std::int64_t start, std::int64_t count) {
  return remainder(square(arange(start, start + count, {.dtype = int32, .device = "cpu"})) + 7 * sequence, vocab_size);
}

TEST(Batch, SequencesHaveTheirOwnPlacesAndCounts) {
  const Decoder decoder = random_decoder();
  std::vector<Tensor> alone(3);
  for (int sequence = 0; sequence < 3; ++sequence) {
    alone[sequence] = decoder.hidden_states(
        {{expand_dims(tokens(sequence, 0, span)), integers({0}), integers({span}), span}, decoder.states});
  }

  std::vector<Tensor> cache;
  cache.reserve(decoder.states.size());
  for (const State& state : decoder.states) cache.push_back(zeros(state.shape_for(3, span), {.device = "cpu"}));
  std::vector<std::int32_t> starts(3);
  for (const std::vector<std::int32_t>& counts : {std::vector{9, 2, 0}, {1, 0, 1}, {1, 1, 1}, {3, 40, 12}, {1, 1, 1}}) {
    const std::int64_t width = std::ranges::max(counts);
    std::vector<Tensor> ids(3);
    for (int i = 0; i < 3; ++i) {
      ids[i] = where(arange(width, {.device = "cpu"}) < counts[i], tokens(i, starts[i], width), 3);
    }
    const Tensor together =
        decoder.hidden_states({{stack(ids), integers(starts), integers(counts), span}, decoder.states, cache});
    for (int i = 0; i < 3; ++i) {
      const Tensor got = slice(together, {{i, i + 1}, {0, counts[i]}});
      const Tensor want = slice(alone[i], 1, {starts[i], starts[i] + counts[i]});
      EXPECT_LE(sum(square(got - want)).item<float>(), 1e-10 * sum(square(want)).item<float>())
          << i << " at " << starts[i];
      starts[i] += counts[i];
    }
  }
}

}  // namespace
}  // namespace tegula::llm
