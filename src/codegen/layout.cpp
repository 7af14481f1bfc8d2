#include "codegen/layout.h"

#include <algorithm>
#include <numeric>

#include "core/extent.h"

namespace tegula::codegen {

AxisBits::AxisBits(const Shape& shape, int axis) : count(exact_log2(shape[axis])) {
  for (std::size_t later = axis + 1; later < shape.size(); ++later) first += exact_log2(shape[later]);
}

int index_bits(const Shape& shape) { return exact_log2(element_count(shape)); }

Embedding Embedding::of_broadcast(const Shape& inner, const Shape& outer) {
  Embedding embedding{.outer_bits = index_bits(outer)};
  for (int axis = static_cast<int>(inner.size()) - 1; axis >= 0; --axis) {
    for (int i = 0; i < exact_log2(inner[axis]); ++i) embedding.places.push_back(AxisBits(outer, axis)[i]);
  }
  return embedding;
}

Embedding Embedding::of_transpose(const Shape& operand, std::span<const std::int64_t> axes) {
  Embedding embedding{.places = std::vector<int>(index_bits(operand))};
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    const AxisBits from(operand, static_cast<int>(axes[axis]));
    for (int i = 0; i < from.count; ++i) embedding.places[from[i]] = embedding.outer_bits++;
  }
  return embedding;
}

Embedding Embedding::without_bit(int bit, int outer_bits) {
  Embedding embedding = identity(outer_bits);
  std::erase(embedding.places, bit);
  return embedding;
}

Embedding Embedding::identity(int bits) {
  Embedding embedding{std::vector<int>(bits), bits};
  std::iota(embedding.places.begin(), embedding.places.end(), 0);
  return embedding;
}

std::int64_t Embedding::to_inner(std::int64_t element) const {
  std::int64_t inner = 0;
  for (std::size_t bit = 0; bit < places.size(); ++bit) inner |= (element >> places[bit] & 1) << bit;
  return inner;
}

std::int64_t Embedding::to_outer(std::int64_t element) const {
  std::int64_t outer = 0;
  for (std::size_t bit = 0; bit < places.size(); ++bit) outer |= (element >> bit & 1) << places[bit];
  return outer;
}

Layout Layout::blocked(const Shape& shape, int axis, std::int64_t vector, int thread_count) {
  Layout layout{.bits = index_bits(shape)};
  if (layout.bits > 0) {
    const AxisBits along(shape, axis);
    for (int i = exact_log2(vector); i < along.count; ++i) layout.threads.push_back(along[i]);
    for (int bit = 0; bit < layout.bits; ++bit) {
      if (!along.holds(bit)) layout.threads.push_back(bit);
    }
  }
  layout.threads.resize(exact_log2(thread_count), no_bit);
  return layout;
}

bool Layout::in_registers(int bit) const { return bit != no_bit && std::ranges::count(threads, bit) == 0; }

bool Layout::has_copies() const { return std::ranges::count(threads, no_bit) > 0; }

int Layout::register_count() const { return 1 << (bits - std::ssize(threads) + std::ranges::count(threads, no_bit)); }

namespace {

std::int64_t thread_mask(const Layout& layout) {
  std::int64_t mask = 0;
  for (const int bit : layout.threads) mask |= bit == no_bit ? 0 : std::int64_t{1} << bit;
  return mask;
}

}  // namespace

std::int64_t Layout::element(int index) const {
  const std::int64_t taken = thread_mask(*this);
  std::int64_t result = 0;
  for (int bit = 0; index != 0; ++bit) {
    if ((taken >> bit & 1) != 0) continue;
    result |= std::int64_t{index & 1} << bit;
    index >>= 1;
  }
  return result;
}

int Layout::register_of(std::int64_t element) const {
  const std::int64_t taken = thread_mask(*this);
  int index = 0;
  for (int bit = bits - 1; bit >= 0; --bit) {
    if ((taken >> bit & 1) == 0) index = index << 1 | static_cast<int>(element >> bit & 1);
  }
  return index;
}

Layout Layout::to_inner(const Embedding& embedding) const {
  Layout inner{static_cast<int>(embedding.places.size()), threads};
  for (int& bit : inner.threads) {
    const auto found = std::ranges::find(embedding.places, bit);
    bit = found == embedding.places.end() ? no_bit : static_cast<int>(found - embedding.places.begin());
  }
  return inner;
}

Layout Layout::to_outer(const Embedding& embedding) const {
  Layout outer{embedding.outer_bits, threads};
  for (int& bit : outer.threads) bit = bit == no_bit ? no_bit : embedding.places[bit];
  return outer;
}

}  // namespace tegula::codegen
