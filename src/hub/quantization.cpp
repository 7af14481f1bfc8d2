#include "hub/quantization.h"

#include <algorithm>

#include "core/file.h"
#include "core/text.h"

namespace tegula::hub {
namespace {

std::string in_lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

bool is_later_part(std::string_view file) {
  constexpr std::string_view first = "-00001-of-", rest = "00002.gguf";
  if (file.size() < first.size() + rest.size()) return false;
  const std::string_view number = file.substr(file.size() - first.size() - rest.size(), first.size());
  return number.starts_with("-0") && number.ends_with("-of-") && number != first;
}

}  // namespace

std::vector<std::string> gguf_models(std::span<const std::string> files) {
  std::vector<std::string> models;
  for (const std::string& file : files) {
    const bool is_projector = in_lower_case(file).find("mmproj") != std::string::npos;  // For a model's images.
    if (file.ends_with(".gguf") && stays_inside(file) && !is_projector && !is_later_part(file)) models.push_back(file);
  }
  std::ranges::sort(models);
  return models;
}

std::vector<std::string> with_quantization(std::span<const std::string> files, std::string_view quantization) {
  // Q4_K is not the start of Q4_K_M, and F16 is not the end of BF16.
  constexpr std::string_view before = "/-._", after = "/-.";
  const std::string word = in_lower_case(std::string(quantization));
  std::vector<std::string> found;
  for (const std::string& file : files) {
    const std::string path = in_lower_case(str('/', file, '/'));
    for (std::size_t at = path.find(word, 1); at < path.size() - word.size(); at = path.find(word, at + 1)) {
      if (before.find(path[at - 1]) == before.npos || after.find(path[at + word.size()]) == after.npos) continue;
      found.push_back(file);
      break;
    }
  }
  return found;
}

}  // namespace tegula::hub
