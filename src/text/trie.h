#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tegula::llm {

/// A map from strings that finds those with which a text starts.
template <class Value>
class Trie {
 public:
  void set(std::string_view key, const Value& value) {
    std::size_t node = 0;
    for (const char byte : key) node = edges_.try_emplace(edge(node, byte), edges_.size() + 1).first->second;
    values_.resize(edges_.size() + 1);
    values_[node] = value;
  }

  /// Visits the size and the value of each such key, from the shortest to the longest.
  void for_each_prefix(std::string_view text, const auto& visit) const {
    std::size_t node = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const auto next = edges_.find(edge(node, text[i]));
      if (next == edges_.end()) return;
      node = next->second;
      if (const std::optional<Value>& value = values_[node]) visit(i + 1, *value);
    }
  }

 private:
  static std::size_t edge(std::size_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

  std::unordered_map<std::size_t, std::size_t> edges_;  // The root is node 0.
  std::vector<std::optional<Value>> values_;
};

}  // namespace tegula::llm
