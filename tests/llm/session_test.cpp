// What only C++ has. tests/python/llm compares models and sessions with transformers.
#include <gtest/gtest.h>

#include <cstdint>
#include <iterator>
#include <stop_token>
#include <thread>
#include <vector>

#include "core/extent.h"
#include "core/text.h"
#include "formats/fixtures.h"
#include "tegula/engine.h"
#include "tegula/llm.h"

namespace tegula::llm {
namespace {

static_assert(std::input_iterator<Generation::Iterator>);

constexpr std::int64_t size = 8;

/// A model that counts: token i is followed by i + 1, modulo `size`. Its one layer adds nothing.
Model counting_model(const Device& device) {
  std::string header;
  std::vector<float> values;
  const auto add = [&](std::string_view name, const Shape& shape, const auto& element) {
    const std::size_t start = values.size();
    for (std::int64_t i = 0; i < element_count(shape); ++i) values.push_back(element(i / size, i % size) ? 1 : 0);
    header += str(header.empty() ? "{" : ",", '"', name, R"(.weight": {"dtype": "F32", "shape": )", shape,
                  R"(, "data_offsets": [)", 4 * start, ',', 4 * values.size(), "]}");
  };
  add("model.embed_tokens", {size, size}, [](auto row, auto column) { return row == column; });
  add("lm_head", {size, size}, [](auto row, auto column) { return row == (column + 1) % size; });
  for (const char* name : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    add(str("model.", name), {size}, [](auto, auto) { return true; });
  }
  for (const char* name :
       {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}) {
    add(str("model.layers.0.", name, "_proj"), {size, size}, [](auto, auto) { return false; });
  }
  header += '}';

  const auto bytes = [](const auto* data, std::size_t count) {
    return std::string(reinterpret_cast<const char*>(data), count * sizeof(*data));
  };
  const std::uint64_t header_size = header.size();
  const ScratchFolder folder;
  folder.write("model.safetensors", bytes(&header_size, 1) + header + bytes(values.data(), values.size()));
  folder.write("config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
      "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 1000000})");
  return load(folder.path(), {.device = device});
}

void expect_counts(Session& session) {
  EXPECT_EQ(session.generate({5, 6}, {.max_tokens = 3}).finish().tokens, (std::vector<TokenId>{7, 0, 1}));
}

TEST(Session, StopsOnRequestAndWorksAgain) {
  Session session(counting_model("cpu"));
  std::stop_source stop;
  Generation generation = session.generate({1, 2}, {.stop = stop.get_token()});
  for (const TokenId expected : {3, 4, 5, 6}) EXPECT_EQ(generation.next_token(), expected);
  stop.request_stop();
  const Completion completion = generation.finish();
  EXPECT_EQ(completion.stop_reason, StopReason::cancelled);
  EXPECT_EQ(completion.tokens.size(), 4);

  EXPECT_TRUE(session.generate({1, 2}, {.stop = stop.get_token()}).finish().tokens.empty());
  expect_counts(session);
}

TEST(Session, AnotherThreadTakesOver) {
  Session session(counting_model("cpu"));
  Generation endless = session.generate({1, 2});
  EXPECT_EQ(endless.next_token(), 3);
  const std::jthread reader([&] { EXPECT_EQ(endless.finish().stop_reason, StopReason::cancelled); });
  expect_counts(session);
}

TEST(Session, GenerationOutlivesItsSession) {
  Generation generation = Session(counting_model("cpu")).generate({1, 2}, {.max_tokens = 2});
  EXPECT_EQ(generation.finish().tokens, (std::vector<TokenId>{3, 4}));
}

TEST(Session, WorksAfterRunningOutOfMemory) {
  Session session(counting_model(device("cpu", {.memory_limit = 1 << 20})));
  Generation too_long = session.generate(std::vector<TokenId>(50'000, 1));
  EXPECT_TRUE(fails_with(ErrorCode::out_of_memory, "memory limit", [&] { too_long.finish(); }));
  expect_counts(session);
}

TEST(Engine, ThreadsSubmitReadAndStop) {
  const Engine engine(counting_model("cpu"), {.context = 100'000, .max_sequences = 4});
  std::stop_source stop;
  Generation endless = engine.generate({1, 2}, {.stop = stop.get_token()});
  const std::jthread reader([&] { EXPECT_EQ(endless.finish().stop_reason, StopReason::cancelled); });
  std::vector<std::jthread> clients;
  clients.reserve(size);
  for (TokenId first = 0; first < size; ++first) {
    clients.emplace_back([&, first] {
      const std::vector<TokenId> tokens = engine.generate(std::vector{first}, {.max_tokens = 50}).finish().tokens;
      ASSERT_EQ(tokens.size(), 50);
      for (int i = 0; i < 50; ++i) EXPECT_EQ(tokens[i], (first + i + 1) % size);
    });
  }
  clients.clear();
  stop.request_stop();
}

}  // namespace
}  // namespace tegula::llm
