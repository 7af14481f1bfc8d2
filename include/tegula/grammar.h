// Holds generated text to a JSON schema or a regular expression. docs/structured-output.md lists what each may contain.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tegula/tokenizer.h"

namespace tegula::llm {

struct MaskCache;

/// A set of texts, compiled. Copies are cheap, threads may share it, and it keeps the masks that its matchers compute.
/// What cannot be enforced is refused by name, as `unsupported`.
class Grammar {
 public:
  /// JSON that is valid under `schema`, which is JSON text of at most 256 KiB and 64 levels.
  static Grammar json_schema(std::string_view schema);
  /// The texts that `pattern` matches as a whole.
  static Grammar regex(std::string_view pattern);

  /// Whether the whole of `text` is in the set.
  bool matches(std::string_view text) const;

 private:
  friend class GrammarMatcher;
  friend struct GrammarAccess;
  struct Compiled;
  explicit Grammar(std::shared_ptr<Compiled> compiled) : compiled_(std::move(compiled)) {}

  std::shared_ptr<Compiled> compiled_;
};

/// Follows one generation through a grammar. It reads tokens as `DecodeOptions::continues_text` does, so a first space
/// counts. Special tokens are not text. A copy goes on by itself.
class GrammarMatcher {
 public:
  /// `end_tokens` are allowed only where the text may end. The first matcher of a tokenizer sorts its vocabulary, which
  /// takes up to a quarter of a second.
  GrammarMatcher(const Grammar& grammar, const Tokenizer& tokenizer, std::vector<TokenId> end_tokens = {});

  /// Sets bit `id % 32` of `mask[id / 32]` for each token that may come next, and clears all others. `mask` may cover
  /// more or fewer ids than the tokenizer has. No bit is set only if `is_complete` and there are no end tokens. Throws
  /// if the vocabulary cannot spell what must follow, or if the grammar is too ambiguous to follow quickly.
  void fill_mask(std::span<std::uint32_t> mask);
  /// Moves past `token`. Gives false, and stays, if it is not allowed.
  bool accept(TokenId token);
  /// Whether the text so far is in the grammar.
  bool can_end() const;
  /// Whether it can end and nothing more can follow.
  bool is_complete() const;

 private:
  std::shared_ptr<MaskCache> cache_;
  std::vector<TokenId> end_tokens_;
  std::int32_t state_;
};

}  // namespace tegula::llm
