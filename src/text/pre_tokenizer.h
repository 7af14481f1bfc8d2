#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/pattern.h"

namespace tegula::llm {

/// Cuts text into the words that no token spans: the "pre_tokenizer" of tokenizer.json.
class PreTokenizer {
 public:
  using Visitor = std::function<void(std::string_view)>;

  /// For a `byte_level` model it must end in ByteLevel. For another it is a Metaspace, or nothing.
  PreTokenizer(const Json& tokenizer, bool byte_level);

  /// `is_first` says that no added token came before `text`.
  void for_each_word(std::string_view text, bool is_first, const Visitor& visit) const;

 private:
  struct Step {
    std::optional<Pattern> pattern;
    bool add_prefix_space = false;
    bool keep_matches = true;
    bool keep_gaps = true;
  };

  /// Spells each space as a `mark`, and perhaps puts one before the text.
  struct Metaspace {
    std::string mark;
    bool before_first = true, before_others = true;
  };

  void read_metaspace(const Json& settings);
  static Step read_step(const Json& settings);
  void split(std::string_view text, std::size_t depth, const Visitor& visit) const;

  std::optional<Metaspace> metaspace_;
  std::vector<Step> steps_;
};

}  // namespace tegula::llm
