#include "text/settings.h"

#include "core/text.h"

namespace tegula::llm {

void refuse_setting(const Json& setting) {
  fail(ErrorCode::unsupported, setting.where(), " is ", setting.excerpt(), ", which is not supported");
}

std::vector<Json> steps_of(const std::optional<Json>& stage, std::string_view list_key) {
  if (!stage) return {};
  if (stage->at("type").as_string() != "Sequence") return {*stage};
  std::vector<Json> steps;
  for (const Json& part : stage->at(list_key).elements()) {
    for (Json& step : steps_of(part, list_key)) steps.push_back(std::move(step));
  }
  if (steps.size() > max_steps) fail(ErrorCode::unsupported, stage->where(), " has more than ", max_steps, " steps");
  return steps;
}

const std::string& read_mark(const Json& setting) {
  constexpr std::size_t longest = 64;
  if (setting.as_string().size() > longest) {
    fail(ErrorCode::unsupported, setting.where(), " is longer than ", longest, " bytes");
  }
  return setting.as_string();
}

Pattern read_pattern(const Json& setting) {
  if (const auto text = setting.find("String")) return Pattern::literal(text->as_string(), setting.where());
  return Pattern::from_oniguruma(setting.at("Regex").as_string(), setting.where());
}

Metaspace::Metaspace(const Json& settings)
    : mark(read_mark(settings.at("replacement"))), prepend_scheme(settings.string_or("prepend_scheme", "always")) {
  if (mark.empty()) refuse_setting(settings.at("replacement"));
  if (prepend_scheme == "never") return;
  if (prepend_scheme != "always" && prepend_scheme != "first") refuse_setting(settings.at("prepend_scheme"));
  if (!settings.bool_or("add_prefix_space", true)) refuse_setting(settings.at("add_prefix_space"));
}

Replacement::Replacement(const Json& settings)
    : from(settings.at("pattern").string_or("String", "")), to(read_mark(settings.at("content"))) {
  if (from.empty()) refuse_setting(settings.at("pattern"));
}

std::string Replacement::operator()(std::string_view text) const {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace tegula::llm
