#pragma once

#include <string_view>
#include <variant>

#include "core/lru_cache.h"
#include "llm/generation_config.h"
#include "llm/layers/decoder.h"
#include "tegula/error.h"
#include "tegula/jit.h"
#include "tegula/llm.h"

namespace tegula::llm {

struct Prompt {
  static Prompt of_text(const Model& model, std::string_view text);
  static Prompt of_chat(const Model& model, const ChatPrompt& chat);

  std::vector<TokenId> tokens;
  bool is_chat = false;
  /// Otherwise the output is a message of its own.
  bool is_continued = true;
};

struct Model::Parts {
  Parts(Decoder layers, GenerationConfig defaults, std::variant<Tokenizer, Error> text)
      : decoder(std::move(layers)), generation(std::move(defaults)), tokenizer(std::move(text)) {}

  static const Parts& of(const Model& model) { return *model.parts_; }

  const Tokenizer& require_tokenizer() const;
  void require_context(std::int64_t context) const;
  /// Refuses whatever is wrong with a caller's prompt or options.
  Request make_request(Prompt prompt, const GenerateOptions& options, std::int64_t context) const;

  Decoder decoder;
  GenerationConfig generation;
  /// Or why there is none, which matters only to those who work with text.
  std::variant<Tokenizer, Error> tokenizer;
  /// The programs of `operator()` and of the steps of sessions and engines.
  JitCache programs{256};
  /// The latest schemas and patterns, with the masks that they have computed.
  mutable LruCache<const Grammar> grammars{16};
};

/// Of the option `name`.
void require_token_count(std::string_view name, std::int64_t count);

}  // namespace tegula::llm
