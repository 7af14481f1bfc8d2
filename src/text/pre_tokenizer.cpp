#include "text/pre_tokenizer.h"

#include <algorithm>

#include "core/text.h"
#include "text/bert_characters.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

Pattern spaces() { return Pattern(R"(\p{White_Space}+)"); }

}  // namespace

PreTokenizer::PreTokenizer(const Json& tokenizer, bool byte_level) {
  const std::optional<Json> settings = byte_level ? tokenizer.at("pre_tokenizer") : tokenizer.find("pre_tokenizer");
  const std::vector<Json> steps = steps_of(settings, "pretokenizers");
  if (byte_level && steps.empty()) refuse_setting(*settings);
  for (const Json& step : steps) {
    const std::string type = step.at("type").as_string();
    if (type == "BertPreTokenizer") steps_.push_back({spaces(), Behavior::removed});
    steps_.push_back(read_step(step));
    // A second would multiply the length of a text, as would one before ByteLevel.
    const bool respells =
        std::ranges::any_of(steps_, [&](const Step& each) { return each.space != " " && &each != &steps_.back(); });
    if (type == "Metaspace" ? byte_level || respells : type == "ByteLevel" && !byte_level)
      refuse_setting(step.at("type"));
    if (byte_level && (type == "ByteLevel") != (&step == &steps.back())) {
      fail(ErrorCode::unsupported, settings->where(), " must have ByteLevel as its last step, and only there");
    }
  }
}

PreTokenizer::Behavior PreTokenizer::read_behavior(const Json& settings) {
  const std::string name = settings.string_or("behavior", "Isolated");
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Removed") return Behavior::removed;
  if (name == "Contiguous") return Behavior::contiguous;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  refuse_setting(settings.at("behavior"));
}

PreTokenizer::Step PreTokenizer::read_metaspace(const Json& settings) {
  const auto [mark, scheme] = Metaspace(settings);
  Step step{.behavior = Behavior::merged_with_next,
            .space = mark,
            .prepend = scheme == "always"  ? Prepend::always
                       : scheme == "first" ? Prepend::first
                                           : Prepend::never};
  if (settings.bool_or("split", true)) step.pattern = Pattern::literal(mark, settings.where());
  return step;
}

PreTokenizer::Step PreTokenizer::read_step(const Json& settings) {
  const std::string type = settings.at("type").as_string();
  if (type == "ByteLevel") {
    Step step{.prepend = settings.at("add_prefix_space").as_bool() ? Prepend::always : Prepend::never};
    if (settings.bool_or("use_regex", true)) step.pattern = Pattern::from_oniguruma(gpt2_words, "GPT-2's pattern");
    return step;
  }
  if (type == "Metaspace") return read_metaspace(settings);
  if (type == "Digits") return {Pattern(settings.bool_or("individual_digits", false) ? "\\p{N}" : "\\p{N}+")};
  if (type == "WhitespaceSplit") return {spaces(), Behavior::removed};
  if (type == "Whitespace") {
    return {Pattern(str('[', word_characters, "]+|[^", word_characters, R"(\p{White_Space}]+)")), Behavior::removed,
            true};
  }
  if (type == "Punctuation" || type == "BertPreTokenizer") return {bert_punctuation(), read_behavior(settings)};
  if (type != "Split") refuse_setting(settings.at("type"));
  return {read_pattern(settings.at("pattern")), read_behavior(settings), settings.bool_or("invert", false)};
}

std::vector<std::string_view> PreTokenizer::cut(std::string_view text, const Step& step) {
  if (!step.pattern) return {text};
  std::vector<std::string_view> words;
  bool after_match = false;
  const auto add = [&](std::string_view part, bool is_match) {
    const bool joins = step.behavior == Behavior::contiguous             ? is_match == after_match
                       : step.behavior == Behavior::merged_with_previous ? is_match && !after_match
                       : step.behavior == Behavior::merged_with_next     ? !is_match && after_match
                                                                         : false;
    if (joins && !words.empty()) {
      words.back() = {words.back().data(), words.back().size() + part.size()};
    } else if (!is_match || step.behavior != Behavior::removed) {
      words.push_back(part);
    }
    after_match = is_match;
  };
  const char* gap = text.data();
  for (const std::string_view match : step.pattern->find_all(text)) {
    if (gap != match.data()) add({gap, match.data()}, step.invert);
    add(match, !step.invert);
    gap = match.data() + match.size();
  }
  if (const std::string_view rest = text.substr(gap - text.data()); !rest.empty()) add(rest, step.invert);
  return words;
}

void PreTokenizer::split(std::string_view text, bool is_first, std::size_t depth, const Visitor& visit) const {
  if (text.empty()) return;
  if (depth == steps_.size()) return visit(text);

  const Step& step = steps_[depth];
  std::string respelled;
  if (step.space != " ") text = respelled = Replacement(" ", step.space)(text);
  const bool prepends = step.prepend == Prepend::always || (step.prepend == Prepend::first && is_first);
  if (prepends && !text.starts_with(step.space)) text = respelled = str(step.space, text);
  for (const std::string_view word : cut(text, step))
    split(word, is_first && word.data() == text.data(), depth + 1, visit);
}

}  // namespace tegula::llm
