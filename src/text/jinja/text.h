#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tegula::jinja {

/// A string whose bytes each keep a tag through whatever a template does with them. The template's own have 0.
class Text {
 public:
  using Tag = std::uint8_t;

  Text() = default;
  Text(std::string bytes, Tag tag = 0) : bytes_(std::move(bytes)), tags_(bytes_.size(), tag) {}

  const std::string& bytes() const { return bytes_; }
  const std::vector<Tag>& tags() const { return tags_; }

  /// The part that `view`, a view of `bytes()`, shows.
  Text part(std::string_view view) const {
    Text text;
    text.bytes_ = view;
    const auto first = tags_.begin() + (view.data() - bytes_.data());
    text.tags_.assign(first, first + std::ssize(view));
    return text;
  }

  Text& operator+=(const Text& other) {
    bytes_ += other.bytes_;
    tags_.insert(tags_.end(), other.tags_.begin(), other.tags_.end());
    return *this;
  }
  friend Text operator+(Text left, const Text& right) { return std::move(left += right); }

 private:
  std::string bytes_;
  std::vector<Tag> tags_;
};

}  // namespace tegula::jinja
