#include "kernels/map.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/edges.h"
#include "kernels/schedule/rows.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// Regroups a map that reduces rows, and gives its tile.
Shape arrange_rows(Map& map, const Target& target) {
  const int last = static_cast<int>(map.formula.shape.size()) - 1;
  Regrouping groups = merge_axes(map.formula.shape, axis_range(0, last), map.arrays());
  if (groups.empty()) groups.emplace_back();
  groups.push_back({last});
  map.regroup(groups);

  const RowBlocking blocking = choose_row_blocking(map.formula, target);
  lang::hint(blocking.hints);
  return blocking.extent;
}

/// Regroups any other map so that its last axis runs along the outputs' memory, and gives its tile.
Shape arrange_elements(Map& map, const Target& target) {
  std::vector<int> axes = axis_range(0, static_cast<int>(map.formula.shape.size()));
  sort_by_stride(axes, map.outputs.front());
  Regrouping groups = merge_axes(map.formula.shape, axes, map.arrays());
  if (groups.empty()) groups.emplace_back();

  // If an input runs along another axis, a square tile over both keeps reads and writes in whole lines.
  bool transposes = false;
  for (const Operand& array : map.formula.memory()) {
    if (transposes || array.shape.size() != axes.size()) continue;
    const Strides strides = regroup(array, groups).strides;
    const auto along = std::ranges::find(strides, 1) - strides.begin();
    transposes = strides.back() != 0 && strides.back() != 1 && along < std::ssize(strides);
    if (transposes) std::rotate(groups.begin() + along, groups.begin() + along + 1, groups.end() - 1);
  }
  map.regroup(groups);

  const std::int64_t elements = target.tile_elements();
  const std::int64_t square = std::int64_t{1} << (exact_log2(elements) + 1) / 2;
  return choose_tile(target, map.formula.shape, transposes ? square : elements / 4);
}

/// One map, and the blocks that it needs.
class Job {
 public:
  explicit Job(Map map)
      : whole_rows_(map.formula.reduces_rows()),
        extent_(whole_rows_ ? arrange_rows(map, lang::target()) : arrange_elements(map, lang::target())),
        shape_(map.formula.shape),
        writer_(map) {}

  std::int64_t blocks() const { return tile_count(shape_, block_extent()); }

  void record(const Tile& block) {
    if (!whole_rows_) return writer_({Tiling(shape_, extent_).origin(block), extent_});
    Window window{Tiling({shape_.begin(), shape_.end() - 1}, {extent_.front()}).origin(block), extent_};
    window.origin.emplace_back(0);
    if (shape_.back() <= extent_.back()) return writer_(window);
    writer_.evaluator().reduce_rows(window);
    for (const Tile column : lang::range(0, lang::index_parameter(shape_.back()), extent_.back())) {
      writer_(at_column(window, column));
    }
  }

 private:
  Shape block_extent() const { return whole_rows_ ? Shape{extent_.front(), shape_.back()} : extent_; }

  bool whole_rows_;
  Shape extent_;
  Shape shape_;
  Writer writer_;
};

/// `maps`, with the ragged ends of their rows as maps of their own.
std::vector<Map> split_ragged(std::span<const Map> maps, const Target& target) {
  std::vector<Map> parts;
  for (Map map : maps) {
    Shape& shape = map.formula.shape;
    const bool may_split = !shape.empty() && map.shifts.empty() && !map.formula.reduces_rows();
    if (const std::int64_t aligned = aligned_columns(shape, map.arrays(), target);
        may_split && aligned < shape.back()) {
      Map& end = parts.emplace_back(map);
      Span{-1, aligned, shape.back()}.narrow(end.formula.shape, end.arrays());
      Span{-1, 0, aligned}.narrow(shape, map.arrays());
    }
    parts.push_back(std::move(map));
  }
  return parts;
}

}  // namespace

std::vector<Operand*> Map::arrays() {
  std::vector<Operand*> found = formula.arrays();
  for (Operand& output : outputs) found.push_back(&output);
  return found;
}

std::vector<Operand> Map::sources() const {
  std::vector<Operand> found = formula.memory();
  for (const Shift& shift : shifts) found.push_back(shift.amount);
  return found;
}

std::vector<Operand> Map::destinations() const {
  std::vector<Operand> found = outputs;
  for (Operand& output : found) {
    for (std::size_t i = shifts.size(); i-- > 0;) output = prepend(shifts[i].axis, output);
  }
  return found;
}

void Map::regroup(const Regrouping& groups) {
  formula.regroup(groups);
  for (Operand& output : outputs) output = kernels::regroup(output, groups);
}

Writer::Writer(const Map& map) : evaluator_(map.formula) {
  for (const Operand& output : map.destinations()) outputs_.push_back(lang::output(output));
  for (const Map::Shift& shift : map.shifts) {
    const Tile written = lang::load(lang::input(shift.amount), {});
    const Tile bound = outputs_.front().shape(static_cast<int>(shifts_.size())) - 1;
    const Tile amount = written.dtype() == uint64 ? lang::astype(written, int64) : written;
    const Tile valid = amount >= 0 && amount <= bound;
    lang::check(valid, shift.complaint, {amount, bound});
    shifts_.push_back(lang::where(valid, lang::astype(amount, bound.dtype()), -1));
  }
}

void Writer::operator()(const Window& window, const std::vector<Tile>& given) const {
  std::vector<Tile> origin = shifts_;
  for (const Tile& coordinate : window.origin) origin.push_back(coordinate);
  const std::vector<Tile> results = evaluator_.at(window, given);
  for (std::size_t i = 0; i < results.size(); ++i) lang::store(outputs_[i], origin, results[i]);
}

Grid map(std::span<const Map> maps) {
  const Tile block = lang::block_id(0);
  std::int64_t blocks = 0;
  const std::vector<Map> parts = split_ragged(maps, lang::target());
  for (const Map& each : parts) {
    Job job(each);
    if (parts.size() == 1) {
      job.record(block);
    } else {
      const Tile own = block - lang::index_parameter(blocks);
      lang::if_(own >= 0 && own < lang::index_parameter(job.blocks()), [&] { job.record(own); });
    }
    blocks += job.blocks();
  }
  return {blocks};
}

}  // namespace tegula::kernels
