#include "text/pre_tokenizer.h"

#include "core/text.h"
#include "text/settings.h"

namespace tegula::llm {
namespace {

constexpr std::string_view gpt2_words = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Pattern read_pattern(const Json& pattern) {
  if (const auto text = pattern.find("String")) return Pattern::literal(text->as_string(), pattern.where());
  return Pattern::from_oniguruma(pattern.at("Regex").as_string(), pattern.where());
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& tokenizer, bool byte_level) {
  if (!byte_level) {
    if (const std::optional<Json> settings = tokenizer.find("pre_tokenizer")) read_metaspace(*settings);
    return;
  }
  const Json settings = tokenizer.at("pre_tokenizer");
  const std::vector<Json> steps = steps_of(settings, "pretokenizers");
  if (steps.empty()) refuse_setting(settings);
  for (const Json& step : steps) {
    steps_.push_back(read_step(step));
    if ((step.at("type").as_string() == "ByteLevel") != (&step == &steps.back())) {
      fail(ErrorCode::unsupported, settings.where(), " must have ByteLevel as its last step, and only there");
    }
  }
}

void PreTokenizer::read_metaspace(const Json& settings) {
  if (settings.at("type").as_string() != "Metaspace") refuse_setting(settings.at("type"));
  if (settings.bool_or("split", true)) fail(ErrorCode::unsupported, settings.where(), " must have split set to false");
  const std::string scheme = settings.string_or("prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse_setting(settings.at("prepend_scheme"));
  if (!settings.bool_or("add_prefix_space", true) && scheme != "never") refuse_setting(settings.at("add_prefix_space"));
  metaspace_ = {read_mark(settings.at("replacement")), scheme != "never", scheme == "always"};
}

PreTokenizer::Step PreTokenizer::read_step(const Json& settings) {
  const std::string type = settings.at("type").as_string();
  if (type == "ByteLevel") {
    Step step{.add_prefix_space = settings.at("add_prefix_space").as_bool()};
    if (settings.bool_or("use_regex", true)) step.pattern = Pattern::from_oniguruma(gpt2_words, "GPT-2's pattern");
    return step;
  }
  if (type == "Digits") return {Pattern(settings.bool_or("individual_digits", false) ? "\\p{N}" : "\\p{N}+")};
  if (type != "Split") refuse_setting(settings.at("type"));

  Step step{read_pattern(settings.at("pattern"))};
  const Json behavior = settings.at("behavior");
  if (behavior.as_string() == "Removed") {
    step.keep_matches = settings.bool_or("invert", false);
    step.keep_gaps = !step.keep_matches;
  } else if (behavior.as_string() != "Isolated") {
    refuse_setting(behavior);
  }
  return step;
}

void PreTokenizer::for_each_word(std::string_view text, bool is_first, const Visitor& visit) const {
  if (!metaspace_ || text.empty()) return split(text, 0, visit);
  const auto& [mark, before_first, before_others] = *metaspace_;
  const std::string marked = Replacement(" ", mark)(text);
  visit((is_first ? before_first : before_others) && !marked.starts_with(mark) ? mark + marked : marked);
}

void PreTokenizer::split(std::string_view text, std::size_t depth, const Visitor& visit) const {
  if (text.empty()) return;
  if (depth == steps_.size()) return visit(text);

  const Step& step = steps_[depth];
  std::string prefixed;
  if (step.add_prefix_space && !text.starts_with(' ')) {
    prefixed = str(' ', text);
    text = prefixed;
  }
  const char* gap = text.data();
  if (step.pattern) {
    for (const std::string_view match : step.pattern->find_all(text)) {
      if (step.keep_gaps) split({gap, match.data()}, depth + 1, visit);
      if (step.keep_matches) split(match, depth + 1, visit);
      gap = match.data() + match.size();
    }
  }
  if (step.keep_gaps) split({gap, text.data() + text.size()}, depth + 1, visit);
}

}  // namespace tegula::llm
