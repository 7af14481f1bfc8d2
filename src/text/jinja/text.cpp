#include "text/jinja/text.h"

#include <algorithm>
#include <cstring>

namespace tegula::jinja {

Text Text::part(std::string_view view) const {
  Text text(view);
  std::copy_n(tags_.begin() + (view.data() - bytes_.data()), view.size(), text.tags_.begin());
  return text;
}

Text::Tag Text::tag_of(std::string_view view) const {
  const auto first = tags_.begin() + (view.data() - bytes_.data());
  return view.empty() ? Tag{} : *std::max_element(first, first + std::ssize(view));
}

Text Text::reversed() const {
  Text text = *this;
  std::ranges::reverse(text.bytes_);
  std::ranges::reverse(text.tags_);
  return text;
}

void Text::append(std::string_view bytes, Tag tag) {
  Budget::spend(bytes.size());
  bytes_ += bytes;
  tags_.resize(bytes_.size(), tag);
}

Text& Text::operator+=(const Text& other) {
  Budget::spend(other.bytes_.size());
  bytes_ += other.bytes_;
  tags_.insert(tags_.end(), other.tags_.begin(), other.tags_.end());
  return *this;
}

std::size_t find(std::string_view text, std::string_view part) {
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  Budget::spend(part.size() + (found != nullptr ? found - text.data() : text.size()));
  return found != nullptr ? found - text.data() : std::string_view::npos;
}

bool is_space(char32_t code) { return utf8::is_space(code) || (code >= 0x1C && code <= 0x1F); }

}  // namespace tegula::jinja
