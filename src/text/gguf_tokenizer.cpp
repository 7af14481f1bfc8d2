#include "text/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <tuple>
#include <unordered_map>

#include "core/text.h"
#include "text/settings.h"
#include "text/vocabulary.h"

namespace tegula::llm {
namespace {

constexpr std::size_t max_piece_bytes = 256;
constexpr std::size_t max_merge_bytes = std::size_t{1} << 25;  // A token can be cut in as many ways as it is long.

enum class TokenType : std::int64_t { normal = 1, unknown, control, user_defined, unused, byte };

std::string key(std::string_view name) { return str("tokenizer.ggml.", name); }
std::string list(const std::vector<std::string>& items) { return str('[', join(items, ","), ']'); }

/// The elements of a list that has one for each token.
std::vector<Json> one_each(const Json& setting, std::size_t tokens) {
  std::vector<Json> elements = setting.elements();
  if (elements.size() != tokens) {
    fail(ErrorCode::invalid_file, setting.where(), " has ", elements.size(), " entries for ", tokens, " tokens");
  }
  return elements;
}

/// The file gives only a name for the way that a byte-level tokenizer cuts text into words.
struct WordRule {
  std::string_view name;
  std::string_view digits = {};  ///< If set, the words are those of Llama 3, with numbers cut like this.
  bool single_digits = false;    ///< Otherwise they are GPT-2's, perhaps with each digit apart.
  bool composes = false;         ///< The text is put in NFC.
  bool whole_words = false;      ///< A word that is a token needs no merges, and a text starts with a BOS token.
};
constexpr auto word_rules = std::to_array<WordRule>({
    {.name = "gpt-2"},
    {.name = "smollm", .single_digits = true},
    {.name = "llama-bpe", .digits = R"(\p{N}{1,3})", .whole_words = true},
    {.name = "llama3", .digits = R"(\p{N}{1,3})", .whole_words = true},
    {.name = "qwen2", .digits = R"(\p{N})", .composes = true},
    {.name = "deepseek-r1-qwen", .digits = R"(\p{N})", .composes = true},
});

std::string pre_tokenizer_of(const WordRule& rule) {
  std::vector<std::string> steps;
  if (rule.single_digits) steps.emplace_back(R"({"type":"Digits","individual_digits":true})");
  if (!rule.digits.empty()) {
    const std::string words = str(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)", rule.digits,
                                  R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
    steps.push_back(str(R"({"type":"Split","behavior":"Isolated","pattern":{"Regex":)", Json::quote(words), "}}"));
  }
  steps.push_back(
      str(R"({"type":"ByteLevel","add_prefix_space":false,"use_regex":)", rule.digits.empty() ? "true}" : "false}"));
  return str(R"({"type":"Sequence","pretokenizers":)", list(steps), '}');
}

class Translator {
 public:
  explicit Translator(const Json& metadata) : metadata_(metadata), tokens_(metadata.at(key("tokens")).elements()) {
    types_.assign(tokens_.size(), TokenType::normal);
    if (const std::optional<Json> types = metadata.find(key("token_type"))) {
      std::ranges::transform(one_each(*types, tokens_.size()), types_.begin(),
                             [](const Json& type) { return static_cast<TokenType>(type.as_int()); });
    }
  }

  Json tokenizer() const {
    for (const char* name : {"remove_extra_whitespaces", "add_sep_token"}) refuse_if_set(name);
    if (const std::optional<Json> map = metadata_.find(key("precompiled_charsmap"))) refuse_setting(*map);
    const Json model = metadata_.at(key("model"));
    if (model.as_string() != "gpt2" && model.as_string() != "llama") refuse_setting(model);
    return Json::parse(str('{', model.as_string() == "gpt2" ? byte_level() : sentencepiece(), R"(,"added_tokens":)",
                           added_tokens(), '}'),
                       metadata_.where());
  }

  Json config() const {
    std::vector<std::string> members;
    for (const auto& [role, name] : {std::pair("bos", "bos"), {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
      if (const std::optional<Json> id = metadata_.find(key(str(name, "_token_id")))) {
        members.push_back(str('"', role, "_token\":", Json::quote(text(known_id(*id)))));
      }
    }
    if (const std::optional<Json> chat = metadata_.find("tokenizer.chat_template")) {
      members.push_back(R"("chat_template":)" + Json::quote(chat->as_string()));
    }
    return Json::parse(str('{', join(members, ","), '}'), metadata_.where());
  }

  std::vector<TokenId> control_tokens(std::initializer_list<std::string_view> spellings) const {
    std::vector<TokenId> ids;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (types_[id] == TokenType::control && std::ranges::count(spellings, text(id)) > 0) ids.push_back(id);
    }
    return ids;
  }

 private:
  using Ids = std::unordered_map<std::string_view, TokenId>;

  const std::string& text(TokenId id) const { return tokens_[id].as_string(); }

  TokenId known_id(const Json& setting) const {
    const TokenId id = read_token_id(setting);
    if (id >= std::ssize(tokens_)) {
      fail(ErrorCode::invalid_file, setting.where(), " is ", id, ", but there are ", tokens_.size(), " tokens");
    }
    return id;
  }

  void refuse_if_set(const char* name) const {
    if (metadata_.bool_or(key(name), false)) refuse_setting(metadata_.at(key(name)));
  }

  /// Without those that only pad the list to the model's size.
  Ids ids() const {
    Ids ids;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (types_[id] != TokenType::unused && !ids.emplace(text(id), id).second) {
        fail(ErrorCode::invalid_file, tokens_[id].where(), " is ", tokens_[id].excerpt(), ", as an earlier token is");
      }
    }
    return ids;
  }

  std::string added_tokens() const {
    std::vector<std::string> added;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      const bool special = types_[id] == TokenType::control || types_[id] == TokenType::unknown;
      if (!special && types_[id] != TokenType::user_defined) continue;
      added.push_back(str(R"({"content":)", Json::quote(text(id)), R"(,"normalized":false,"special":)",
                          special ? "true}" : "false}"));
    }
    return list(added);
  }

  /// The members "model" and "post_processor".
  std::string model(const Ids& ids, const std::string& merges, std::string_view option, bool usually_bos) const {
    std::string vocabulary;
    for (const auto& [token, id] : ids) {
      vocabulary.append(vocabulary.empty() ? "" : ",").append(Json::quote(token)).append(':' + std::to_string(id));
    }
    const auto framing = [&](const char* role, bool usual) {
      const bool added = metadata_.bool_or(key(str("add_", role, "_token")), usual);
      return added ? str(known_id(metadata_.at(key(str(role, "_token_id"))))) : "";
    };
    return str(R"("model":{)", option, R"("vocab":{)", vocabulary, R"(},"merges":)", merges,
               R"(},"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"bos"}},)",
               R"({"Sequence":{"id":"A"}},{"SpecialToken":{"id":"eos"}}],"special_tokens":{"bos":{"ids":[)",
               framing("bos", usually_bos), R"(]},"eos":{"ids":[)", framing("eos", false), "]}}}");
  }

  std::string listed_merges() const {
    std::vector<std::string> merges;
    for (const Json& merge : metadata_.at(key("merges")).elements()) merges.push_back(Json::quote(merge.as_string()));
    return list(merges);
  }

  /// SentencePiece joins the pair that makes the token of the best score. Among equals, as runs of spaces are, it takes
  /// the leftmost, which is the longest.
  std::string merges_by_score(const Ids& ids) const {
    const Json listed = metadata_.at(key("scores"));
    const std::vector<Json> scores = one_each(listed, tokens_.size());
    std::vector<std::tuple<double, std::size_t, std::size_t, TokenId>> found;
    std::size_t bytes = 0;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (types_[id] != TokenType::normal) continue;
      const std::string_view token = text(id);
      if (token.size() > max_piece_bytes) refuse_setting(tokens_[id]);
      for (std::size_t cut = 1; cut < token.size(); ++cut) {
        if (ids.contains(token.substr(0, cut)) && ids.contains(token.substr(cut))) {
          found.emplace_back(scores[id].as_double(), cut, token.size(), id);
          bytes += token.size();
        }
      }
      if (bytes > max_merge_bytes) {
        fail(ErrorCode::unsupported, listed.where(), " imply merges of more than ", max_merge_bytes, " bytes");
      }
    }
    std::ranges::sort(found, std::greater());
    if (found.size() > 1 && std::get<double>(found.front()) == std::get<double>(found.back())) {
      fail(ErrorCode::unsupported, listed.where(), " are all the same, which leaves the order of the merges unknown");
    }
    std::vector<std::string> merges;
    merges.reserve(found.size());
    for (const auto& [score, cut, size, id] : found) {
      merges.push_back(list({Json::quote(text(id).substr(0, cut)), Json::quote(text(id).substr(cut))}));
    }
    return list(merges);
  }

  std::string byte_level() const {
    refuse_if_set("add_space_prefix");
    const Json name = metadata_.at(key("pre"));
    const auto* rule = std::ranges::find(word_rules, name.as_string(), &WordRule::name);
    if (rule == word_rules.end()) refuse_setting(name);
    return str(model(ids(), listed_merges(), rule->whole_words ? R"("ignore_merges":true,)" : "", rule->whole_words),
               rule->composes ? R"(,"normalizer":{"type":"NFC"})" : "", R"(,"pre_tokenizer":)", pre_tokenizer_of(*rule),
               R"(,"decoder":{"type":"ByteLevel"})");
  }

  std::string sentencepiece() const {
    const Ids all = ids();
    const bool prefixed = metadata_.bool_or(key("add_space_prefix"), true);
    const std::string merges = metadata_.find(key("merges")) ? listed_merges() : merges_by_score(all);
    return str(
        model(all, merges, R"("byte_fallback":true,)", true), R"(,"normalizer":{"type":"Sequence","normalizers":[)",
        prefixed ? R"({"type":"Prepend","prepend":"▁"},)" : "",
        R"({"type":"Replace","pattern":{"String":" "},"content":"▁"}]})",
        R"(,"decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},"content":" "},)",
        R"({"type":"ByteFallback"},{"type":"Fuse"})",
        prefixed ? R"(,{"type":"Strip","content":" ","start":1,"stop":0})" : "", "]}");
  }

  const Json& metadata_;
  std::vector<Json> tokens_;
  std::vector<TokenType> types_;
};

}  // namespace

TokenizerFiles translate_gguf_tokenizer(const Json& metadata) {
  const Translator translator(metadata);
  return {translator.tokenizer(), translator.config()};
}

std::vector<TokenId> gguf_end_tokens(const Json& metadata) {
  std::vector<TokenId> ids;
  if (metadata.find(key("tokens"))) {
    ids = Translator(metadata).control_tokens(
        {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"});
  }
  for (const char* name : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    const std::optional<Json> id = metadata.find(key(name));
    if (id && std::ranges::count(ids, read_token_id(*id)) == 0) ids.push_back(read_token_id(*id));
  }
  return ids;
}

}  // namespace tegula::llm
