#include "text/gguf_tokenizer.h"

#include <algorithm>
#include <functional>
#include <string>
#include <tuple>
#include <unordered_map>

#include "core/text.h"
#include "text/gguf_word_rules.h"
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

std::string pre_tokenizer_of(const WordRule& rule) {
  std::vector<std::string> steps;
  for (const std::string_view pattern : rule.patterns) {
    if (pattern.empty()) break;
    steps.push_back(str(R"({"type":"Split","behavior":"Isolated","pattern":{"Regex":)", Json::quote(pattern), "}}"));
  }
  steps.emplace_back(R"({"type":"ByteLevel","add_prefix_space":false,"use_regex":false})");
  return str(R"({"type":"Sequence","pretokenizers":)", list(steps), '}');
}

/// The member "post_processor", from the ids, or nothing, that go around a text.
std::string frame(const std::string& before, const std::string& after) {
  return str(R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"bos"}},)",
             R"({"Sequence":{"id":"A"}},{"SpecialToken":{"id":"eos"}}],"special_tokens":{"bos":{"ids":[)", before,
             R"(]},"eos":{"ids":[)", after, "]}}}");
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
    return Json::parse(str('{', pipeline(), R"(,"added_tokens":)", added_tokens(), '}'), metadata_.where());
  }

  Json config() const {
    std::vector<std::string> members;
    for (const auto& [role, name] : {std::pair("bos", "bos"), {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
      if (const std::optional<Json> id = metadata_.find(key(str(name, "_token_id")))) {
        members.push_back(str('"', role, "_token\":", Json::quote(text(known_id(*id)))));
      }
    }
    std::vector<std::string> templates;
    for (const auto& [name, suffix] : {std::pair("default", ""), {"tool_use", ".tool_use"}}) {
      if (const std::optional<Json> chat = metadata_.find(str("tokenizer.chat_template", suffix))) {
        templates.push_back(str(R"({"name":")", name, R"(","template":)", Json::quote(chat->as_string()), '}'));
      }
    }
    members.push_back(R"("chat_template":)" + list(templates));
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

  /// Of the first of these keys that the file has.
  TokenId id_under(std::initializer_list<const char*> names) const {
    const auto* name =
        std::ranges::find_if(names, [&](const char* each) { return metadata_.find(key(each)).has_value(); });
    return known_id(metadata_.at(key(name == names.end() ? *names.begin() : *name)));
  }

  std::string architecture() const { return metadata_.string_or("general.architecture", ""); }

  /// All members of tokenizer.json but the added tokens.
  std::string pipeline() const {
    const Json model = metadata_.at(key("model"));
    if (model.as_string() == "t5") return unigram();
    refuse_if_set("remove_extra_whitespaces");
    if (const std::optional<Json> map = metadata_.find(key("precompiled_charsmap"))) refuse_setting(*map);
    if (model.as_string() == "bert") return wordpiece();
    refuse_if_set("add_sep_token");
    if (model.as_string() == "gpt2") return byte_level();
    if (model.as_string() != "llama" && model.as_string() != "gemma4") refuse_setting(model);
    return sentencepiece(metadata_.bool_or(key("add_space_prefix"), model.as_string() == "llama"));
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
    // Phi-3's own tokenizer has its tags swallow the spaces after them, which GGUF cannot say.
    const bool is_phi3 = architecture() == "phi3" && metadata_.at(key("model")).as_string() == "llama";
    std::vector<std::string> added;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      const bool special = types_[id] == TokenType::control || types_[id] == TokenType::unknown;
      if (!special && types_[id] != TokenType::user_defined) continue;
      const bool strips = is_phi3 && text(id) != "<unk>" && text(id) != "<s>" && text(id) != "<|endoftext|>";
      added.push_back(str(R"({"content":)", Json::quote(text(id)), strips ? R"(,"rstrip":true)" : "",
                          R"(,"normalized":false,"special":)", special ? "true}" : "false}"));
    }
    return list(added);
  }

  std::string frame_by_flags(bool usually_bos, bool usually_eos) const {
    const auto id = [&](const char* role, bool usual) {
      const bool added = metadata_.bool_or(key(str("add_", role, "_token")), usual);
      return added ? str(known_id(metadata_.at(key(str(role, "_token_id"))))) : "";
    };
    return frame(id("bos", usually_bos), id("eos", usually_eos));
  }

  static std::string vocabulary(const Ids& ids, const auto& spell) {
    std::vector<std::string> entries;
    for (const auto& [token, id] : ids) entries.push_back(Json::quote(spell(token, id)) + ':' + std::to_string(id));
    return str(R"("vocab":{)", join(entries, ","), '}');
  }

  /// The members "model" and "post_processor".
  std::string model(const Ids& ids, const std::string& merges, std::string_view option, bool usually_bos) const {
    return str(R"("model":{)", option, vocabulary(ids, [](std::string_view token, TokenId) { return token; }),
               R"(,"merges":)", merges, "},", frame_by_flags(usually_bos, false));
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
    // The oldest files name no rule, but these two architectures have only one.
    const char* implied = architecture() == "gpt2" ? "gpt-2" : architecture() == "gptneox" ? "mpt" : "";
    const WordRule* rule = find_word_rule(metadata_.string_or(key("pre"), implied));
    if (rule == nullptr) refuse_setting(metadata_.at(key("pre")));
    return str(model(ids(), listed_merges(), rule->whole_words ? R"("ignore_merges":true,)" : "", rule->adds_bos),
               rule->composes ? R"(,"normalizer":{"type":"NFC"})" : "", R"(,"pre_tokenizer":)", pre_tokenizer_of(*rule),
               R"(,"decoder":{"type":"ByteLevel"})");
  }

  std::string sentencepiece(bool prefixed) const {
    const Ids all = ids();
    const std::string merges = metadata_.find(key("merges")) ? listed_merges() : merges_by_score(all);
    return str(
        model(all, merges, R"("byte_fallback":true,)", true), R"(,"normalizer":{"type":"Sequence","normalizers":[)",
        prefixed ? R"({"type":"Prepend","prepend":"▁"},)" : "",
        R"({"type":"Replace","pattern":{"String":" "},"content":"▁"}]})",
        R"(,"decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},"content":" "},)",
        R"({"type":"ByteFallback"},{"type":"Fuse"})",
        prefixed ? R"(,{"type":"Strip","content":" ","start":1,"stop":0})" : "", "]}");
  }

  /// The file marks the tokens that start a word, as SentencePiece does, where WordPiece marks the others.
  std::string wordpiece() const {
    constexpr std::string_view space = "▁";
    const auto spell = [&](std::string_view token, TokenId id) {
      if (token.starts_with(space)) return std::string(token.substr(space.size()));
      const bool is_tag = types_[id] != TokenType::normal || (token.starts_with('[') && token.ends_with(']'));
      return str(is_tag ? "" : "##", token);
    };
    const Ids all = ids();
    const bool is_cased = all.contains("▁A");  // Only the vocabulary tells.
    return str(
        R"("model":{"type":"WordPiece","continuing_subword_prefix":"##","max_input_chars_per_word":100,)",
        R"("unk_token":)", Json::quote(text(id_under({"unknown_token_id"}))), ',', vocabulary(all, spell),
        R"(},"normalizer":{"type":"BertNormalizer","lowercase":)", is_cased ? "false" : "true",
        R"(},"pre_tokenizer":{"type":"BertPreTokenizer"},"decoder":{"type":"WordPiece","prefix":"##"},)",
        frame(str(id_under({"cls_token_id", "bos_token_id"})), str(id_under({"seperator_token_id", "eos_token_id"}))));
  }

  std::string unigram() const {
    const std::vector<Json> scores = one_each(metadata_.at(key("scores")), tokens_.size());
    std::vector<std::string> pieces, bytes;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      // No text reaches an empty token, and its score must not count as the worst.
      const bool is_used = types_[id] != TokenType::unused;
      pieces.push_back(is_used ? list({Json::quote(text(id)), str(scores[id].as_double())}) : R"(["",0])");
    }
    if (const std::optional<Json> map = metadata_.find(key("precompiled_charsmap"))) {
      for (const std::int64_t byte : map->as_ints()) bytes.push_back(std::to_string(byte));
    }
    const auto unknown = std::ranges::find(types_, TokenType::unknown);
    const std::string metaspace =
        str(R"({"type":"Metaspace","replacement":"▁","prepend_scheme":)",
            metadata_.bool_or(key("add_space_prefix"), true) ? R"("always"})" : R"("never"})");
    return str(R"("model":{"type":"Unigram","unk_id":)",
               unknown != types_.end() ? unknown - types_.begin() : id_under({"unknown_token_id"}), R"(,"vocab":)",
               list(pieces), R"(},"normalizer":{"type":"Sequence","normalizers":[)",
               R"({"type":"Precompiled","precompiled_charsmap":)", list(bytes), '}',
               metadata_.bool_or(key("remove_extra_whitespaces"), false)
                   ? R"(,{"type":"Strip","strip_left":true,"strip_right":true},)"
                     R"({"type":"Replace","pattern":{"Regex":" {2,}"},"content":" "})"
                   : "",
               R"(]},"pre_tokenizer":)", metaspace, R"(,"decoder":)", metaspace, ',', frame_by_flags(false, true));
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
    const Translator translator(metadata);
    ids = translator.control_tokens({"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>",
                                     "<end_of_turn>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>"});
    // This ends a turn of Phi-3, but only one channel of gpt-oss.
    if (translator.control_tokens({"<|return|>"}).empty()) {
      for (const TokenId id : translator.control_tokens({"<|end|>"})) ids.push_back(id);
    }
  }
  for (const char* name : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    const std::optional<Json> id = metadata.find(key(name));
    if (id && std::ranges::count(ids, read_token_id(*id)) == 0) ids.push_back(read_token_id(*id));
  }
  return ids;
}

}  // namespace tegula::llm
