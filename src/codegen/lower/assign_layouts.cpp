#include "codegen/lower/assign_layouts.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "codegen/lower/row_products.h"
#include "core/extent.h"
#include "lang/dequantization.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Values are linked where agreeing on a layout spares a trip through shared memory. The first to arrive wins.
class Assigner {
 public:
  Assigner(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block)
      : kernel_(kernel), facts_(facts), block_(block), links_(kernel.types.size()), layouts_(kernel.types.size()) {}

  /// `preferred` give way only to products.
  std::vector<Layout> run(const std::map<Value, Layout>& preferred = {}) {
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      link(op);
      has_row_products_ |= ir::half_of_terms(op).has_value();
    });
    for (const auto& [value, layout] : preferred) wishes_.push_back({value, layout, INT64_MAX});
    ir::walk(kernel_.body, [&](const ir::Op& op) { seed(op); });
    spread();
    std::ranges::stable_sort(wishes_, std::greater(), &Wish::bytes);
    for (const Wish& wish : wishes_) {
      offer(wish.value, wish.layout);
      spread();
    }
    std::vector<Layout> layouts;
    layouts.reserve(layouts_.size());
    for (int id = 0; id < std::ssize(layouts_); ++id) {
      const Layout plain = row_major({id}, 1);
      offer({id}, plain);
      spread();
      layouts.push_back(layouts_[id].value_or(plain));
    }
    return layouts;
  }

 private:
  struct Link {
    Value other;
    Embedding embedding;
    bool other_is_outer;
    bool ends_reduction = false;  ///< `other` is its result, and is only stored.
  };

  struct Wish {
    Value value;
    Layout layout;
    std::int64_t bytes;
  };

  Layout row_major(Value value, std::int64_t vector) const {
    const Shape& shape = kernel_.type(value).shape;
    return Layout::blocked(shape, static_cast<int>(shape.size()) - 1, vector, block_.threads);
  }

  /// A thread unpacks 32 neighbours, whose codes it loads at once and which share their scales. Each eight lanes take
  /// two such runs from each of four rows, which lie in different banks.
  Layout in_groups(const Shape& shape) const {
    const AxisBits rows(shape, 0);
    const AxisBits columns(shape, 1);
    Layout layout{index_bits(shape), {columns[5], rows[0], rows[1]}};
    for (int i = 6; i < columns.count; ++i) layout.threads.push_back(columns[i]);
    for (int i = 2; i < rows.count; ++i) layout.threads.push_back(rows[i]);
    std::erase(layout.threads, no_bit);
    layout.threads.resize(exact_log2(block_.threads), no_bit);
    return layout;
  }

  /// Notes the tiles that are made of the fields of words, each shifted out of its own copy.
  void note_unpacked(const ir::Op& op) {
    if (!ir::is_elementwise(op.code) && op.code != Opcode::reshape && op.code != Opcode::gather) return;
    const bool unpacks = (op.code == Opcode::shift_left || op.code == Opcode::shift_right) &&
                         facts_.defined_by(op.operands[0], Opcode::broadcast) != nullptr &&
                         !facts_.is_free(op.operands[0]) && facts_.is_free(op.operands[1]);
    if (unpacks || std::ranges::any_of(op.operands, [&](Value operand) { return unpacked_.contains(operand); })) {
      unpacked_.insert(op.result());
    }
  }

  /// Eight lanes store at once. Where rows are padded and those span several, the rows must lie far enough apart to
  /// fall in different banks: of 64 bytes four, and of 32 two.
  Layout in_vectors(Value tile) const {
    const auto& [dtype, shape] = kernel_.type(tile);
    Layout layout = row_major(tile, 16 / itemsize(dtype));
    if (block_.instructions.empty() || block_.instructions.front().has_matrix_loads || shape.size() != 2) return layout;
    const AxisBits rows(shape, 0);
    const auto first = std::ranges::find(layout.threads, rows[0]);
    const bool spans_rows = first - layout.threads.begin() < 3 && layout.threads.end() - first >= 3 && rows.count >= 3;
    if (spans_rows) std::swap(first[0], first[2]);
    return layout;
  }

  /// Whole vectors to a thread. Of a transposed tile it holds squares, so that it loads whole vectors too.
  Layout staging_layout(Value tile) const {
    const auto& [dtype, shape] = kernel_.type(tile);
    if (unpacked_.contains(tile) && shape[1] >= 64 && element_count(shape) >= 32 * block_.threads)
      return in_groups(shape);
    const ir::Op* cast = facts_.defined_by(tile, Opcode::cast);
    const ir::Op* transpose = facts_.defined_by(cast != nullptr ? cast->operands[0] : tile, Opcode::transpose);
    if (transpose == nullptr || itemsize(dtype) == 2 || itemsize(dtype) == 8) return in_vectors(tile);

    // Neighbouring threads take turns between the axes, so as to read whole sectors and write to different banks.
    const AxisBits rows(shape, 0);
    const AxisBits columns(shape, 1);
    Layout layout{index_bits(shape), {rows[2], columns[2], columns[3], rows[3]}};
    for (int i = 4; i < columns.count; ++i) layout.threads.push_back(columns[i]);
    for (int i = 4; i < rows.count; ++i) layout.threads.push_back(rows[i]);
    std::erase(layout.threads, no_bit);
    layout.threads.resize(exact_log2(block_.threads), no_bit);
    return layout;
  }

  void link(Value inner, Value outer, const Embedding& embedding) {
    links_[inner.id].push_back({outer, embedding, true});
    links_[outer.id].push_back({inner, embedding, false});
  }

  /// Links the values that have the shape of `value`.
  void tie(Value value, std::span<const Value> others) {
    const Shape& shape = kernel_.type(value).shape;
    for (const Value other : others) {
      if (!shape.empty() && kernel_.type(other).shape == shape)
        link(other, value, Embedding::identity(index_bits(shape)));
    }
  }

  /// Links what holds each result of a loop or a branch on its way. These always end their lists.
  void tie_results(const ir::Op& op) {
    const auto tie_all = [&](const std::vector<Value>& list) {
      if (list.size() < op.results.size()) return;
      const std::span<const Value> last = std::span(list).last(op.results.size());
      for (std::size_t i = 0; i < last.size(); ++i) tie(op.results[i], last.subspan(i, 1));
    };
    if (op.code != Opcode::if_) tie_all(op.operands);
    for (const ir::Region& region : op.regions) {
      tie_all(region.arguments);
      tie_all(region.yields);
    }
  }

  /// The results follow the operands, and not the other way round.
  void link_reduction(const ir::Op& op) {
    const auto embedding = Embedding::of_broadcast(kernel_.type(op.result()).shape, kernel_.type(op.operands[0]).shape);
    const bool ends = std::ranges::all_of(op.results, [&](Value result) { return facts_.is_only_stored(result); });
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      links_[op.operands[i].id].push_back({op.results[i], embedding, false, ends});
    }
  }

  void link(const ir::Op& op) {
    if (is_view(op.code)) return link(op.operands[0], op.result(), view_embedding(kernel_, op));
    if (ir::is_elementwise(op.code) || op.code == Opcode::load) return tie(op.result(), op.operands);
    switch (op.code) {
      case Opcode::accumulator:
      case Opcode::fetch:
      case Opcode::multicast:
      case Opcode::unstage:
      case Opcode::atomic: return tie(op.result(), op.operands);
      case Opcode::store: return tie(ir::Access::of(op).data, op.operands);
      case Opcode::check: return tie(op.operands[0], op.operands);
      case Opcode::gather: return tie(op.result(), std::span(op.operands).last(1));
      case Opcode::scan: tie(op.result(), op.results); return tie(op.result(), op.operands);
      case Opcode::scatter:
        tie(op.result(), std::span(op.operands).first(1));
        return tie(op.operands[2], std::span(op.operands).subspan(1, 1));
      case Opcode::reduce: tie(op.operands[0], op.operands); return link_reduction(op);
      case Opcode::for_:
      case Opcode::if_:
      case Opcode::while_: return tie_results(op);
      default: return;
    }
  }

  void seed(const ir::Op& op) {
    note_unpacked(op);
    if (is_product(op.code)) {
      offer(op.result(), block_.accumulator_layout(kernel_, op));
      offer(op.operands[2], block_.accumulator_layout(kernel_, op));
      if (op.code == Opcode::dot && !facts_.is_shared(op.operands[1])) return;  // In pieces.
      for (const int operand : {0, 1}) offer(op.operands[operand], block_.operand_layout(kernel_, op, operand));
    } else if (op.code == Opcode::await_dots) {
      for (std::size_t i = 0; i < op.results.size(); ++i) offer(op.results[i], *layouts_[op.operands[i].id]);
    } else if (op.code == Opcode::stage) {
      const Value tile = op.operands[0];
      wishes_.push_back({tile, staging_layout(tile), INT64_MAX});
    } else if (op.code == Opcode::unstage) {
      const ir::Type& type = kernel_.type(op.result());
      wishes_.push_back({op.result(), row_major(op.result(), 16 / itemsize(type.dtype)), bytes_of(type)});
    } else if (op.code == Opcode::for_) {
      for (std::size_t i = 0; i < op.results.size(); ++i) initial_[op.regions[0].arguments[1 + i]] = op.operands[3 + i];
    } else if (op.code == Opcode::shift_right) {
      prefer_whole_words(op.operands[0]);
    } else if (ir::is_access(op.code)) {
      const ir::Access access = ir::Access::of(op);
      const Value tile = op.code == Opcode::store ? access.data : op.result();
      const ir::Type& type = kernel_.type(tile);
      const std::int64_t bytes = element_count(type.shape) * itemsize(type.dtype);
      // An access that no layout can make contiguous gives way to one of its size that some layout can.
      wishes_.push_back(
          {tile, access_layout(access, type, facts_, block_), facts_.contiguous_axis(access) ? bytes : bytes / 16});
    }
  }

  Value before_reshapes(Value value) const {
    const ir::Op* reshape = facts_.defined_by(value, Opcode::reshape);
    return reshape == nullptr ? value : before_reshapes(reshape->operands[0]);
  }

  /// Loaded words that are spread out to be taken apart, as packed weights are, should stay with the thread that
  /// loads them, however much larger the loads are that they meet.
  void prefer_whole_words(Value words) {
    const ir::Op* broadcast = facts_.defined_by(words, Opcode::broadcast);
    const ir::Op* reshape = broadcast == nullptr ? nullptr : facts_.defined_by(broadcast->operands[0], Opcode::reshape);
    if (reshape == nullptr || kernel_.type(words).dtype != uint32) return;
    const auto carried = initial_.find(before_reshapes(reshape->result()));
    const Value source = carried == initial_.end() ? before_reshapes(reshape->result()) : carried->second;
    const auto loaded = std::ranges::find(wishes_, source, &Wish::value);
    if (loaded == wishes_.end() || loaded->bytes >= INT32_MAX) return;
    loaded->bytes += INT32_MAX;
    if (has_row_products_) loaded->layout = for_row_products(loaded->layout, kernel_.type(source).shape);
  }

  void offer(Value value, const Layout& layout) {
    if (layouts_[value.id] || facts_.is_free(value)) return;
    layouts_[value.id] = layout;
    pending_.emplace_back(value, layout);
  }

  /// Threads that would each load and compute the same long run do better to take a part each, and then exchange them.
  static bool is_better_shared(const Layout& layout) {
    constexpr int long_run_bits = 4;
    return layout.has_copies() && layout.threads[0] >= long_run_bits && layout.bits >= std::ssize(layout.threads) + 2;
  }

  /// Unless the run is in shared memory already, or is only loaded, by the few lanes that a matrix unit takes it from.
  bool is_better_shared(Value value, const Layout& layout) const {
    const ir::Op* cast = facts_.defined_by(before_reshapes(value), Opcode::cast);
    const Value source = before_reshapes(cast != nullptr ? cast->operands[0] : value);
    return is_better_shared(layout) && facts_.defined_by(source, Opcode::unstage) == nullptr &&
           !(has_row_products_ && facts_.defined_by(source, Opcode::load) != nullptr);
  }

  /// Lanes that would hold copies take a share of the registers each, which spares shuffles and shortens what follows.
  /// Neighbours stay together, to be stored as one word.
  void spread_over_idle_lanes(Layout& layout) const {
    int bit = layout.bits - 1;
    for (int& lane : std::span(layout.threads).first(exact_log2(block_.lanes)) | std::views::reverse) {
      while (bit > 0 && !layout.in_registers(bit)) --bit;
      if (lane == no_bit && bit > 0) lane = bit;
    }
  }

  void spread() {
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto [value, layout] = pending_.front();
      for (const Link& link : links_[value.id]) {
        if (!link.other_is_outer) {
          Layout inner = layout.to_inner(link.embedding);
          if (link.ends_reduction) spread_over_idle_lanes(inner);
          if (inner.bits == layout.bits || !is_better_shared(link.other, inner)) offer(link.other, inner);
        } else if (link.embedding.outer_bits == layout.bits || !layout.has_copies()) {
          // Copies would leave threads idle on a larger tile.
          offer(link.other, layout.to_outer(link.embedding));
        }
      }
    }
  }

  const ir::Kernel& kernel_;
  const Facts& facts_;
  ThreadBlock block_;
  std::vector<std::vector<Link>> links_;
  std::vector<std::optional<Layout>> layouts_;
  std::vector<Wish> wishes_;
  std::set<Value> unpacked_;
  bool has_row_products_ = false;
  std::map<Value, Value> initial_;  // Of each value that a loop carries.
  std::deque<std::pair<Value, Layout>> pending_;
};

/// A scan trades the less between threads, the higher their bits of its axis are. Where memory runs along the axis, a
/// warp's lanes stay side by side.
Layout for_scan(Layout layout, const AxisBits& axis) {
  const std::ptrdiff_t lane_bits = !layout.threads.empty() && axis.holds(layout.threads[0]) ? 5 : 0;
  const std::span lanes = std::span(layout.threads).first(std::min(lane_bits, std::ssize(layout.threads)));
  int next = axis.count - 1;
  for (int& bit : std::span(layout.threads).subspan(lanes.size()) | std::views::reverse) {
    if (!axis.holds(bit)) continue;
    while (std::ranges::count(lanes, axis[next]) > 0) --next;
    bit = axis[next--];
  }
  return layout;
}

}  // namespace

std::vector<Layout> assign_layouts(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block) {
  std::vector<Layout> layouts = Assigner(kernel, facts, block).run();
  std::map<Value, Layout> preferred;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code != Opcode::scan) return;
    const AxisBits axis(kernel.type(op.result()).shape, static_cast<int>(op.attributes[0]));
    preferred[op.result()] = for_scan(layouts[op.result().id], axis);
  });
  return preferred.empty() ? layouts : Assigner(kernel, facts, block).run(preferred);
}

Layout access_layout(const ir::Access& access, const ir::Type& type, const Facts& facts, const ThreadBlock& block) {
  const auto along = facts.contiguous_axis(access);
  const int axis = along ? along->tile_axis : static_cast<int>(type.shape.size()) - 1;
  return Layout::blocked(type.shape, axis, facts.aligned_run(access, type.dtype), block.threads);
}

Embedding view_embedding(const ir::Kernel& kernel, const ir::Op& view) {
  const Shape& operand = kernel.type(view.operands[0]).shape;
  if (view.code == Opcode::transpose) return Embedding::of_transpose(operand, view.attributes);
  if (view.code == Opcode::reshape) return Embedding::identity(index_bits(operand));
  return Embedding::of_broadcast(operand, kernel.type(view.result()).shape);
}

}  // namespace tegula::codegen
