#include "text/post_processor.h"

#include "core/text.h"
#include "text/settings.h"
#include "text/vocabulary.h"

namespace tegula::llm {
namespace {

constexpr std::size_t max_frame_size = 1024;

Frame read_template(const Json& settings) {
  Frame frame;
  int texts = 0;
  for (const Json& piece : settings.at("single").elements()) {
    const auto special = piece.find("SpecialToken");
    if (!special) {
      if (piece.at("Sequence").at("id").as_string() != "A") refuse_setting(piece);
      ++texts;
      continue;
    }
    for (const Json& id : settings.at("special_tokens").at(special->at("id").as_string()).at("ids").elements()) {
      (texts == 0 ? frame.before : frame.after).push_back(read_token_id(id));
    }
    if (frame.before.size() + frame.after.size() > max_frame_size) {
      fail(ErrorCode::unsupported, settings.where(), " adds more than ", max_frame_size, " tokens to a text");
    }
  }
  if (texts != 1) refuse_setting(settings.at("single"));
  return frame;
}

TokenId id_in_pair(const Json& setting) {
  const std::vector<Json> pair = setting.elements();
  if (pair.size() != 2) fail(ErrorCode::invalid_file, setting.where(), " must be a token and its id");
  return read_token_id(pair[1]);
}

}  // namespace

Frame read_post_processor(const std::optional<Json>& settings) {
  std::optional<Frame> frame;
  for (const Json& step : steps_of(settings, "processors")) {
    const Json type = step.at("type");
    if (type.as_string() == "ByteLevel") continue;  // It changes offsets, and no ids.
    const bool is_berts = type.as_string() == "BertProcessing" || type.as_string() == "RobertaProcessing";
    if ((!is_berts && type.as_string() != "TemplateProcessing") || frame) refuse_setting(type);
    frame = is_berts ? Frame{{id_in_pair(step.at("cls"))}, {id_in_pair(step.at("sep"))}} : read_template(step);
  }
  return frame.value_or(Frame{});
}

}  // namespace tegula::llm
