#include "kernels/formula.h"

#include <algorithm>
#include <utility>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::kernels {

using lang::Operand;
using lang::Tile;

namespace {

/// The coordinate of each element of `window` on an axis of the array. It broadcasts to the tile.
Tile coordinates(const Window& window, int axis) {
  const Tile& origin = window.origin[axis];
  const int tile_axis = axis - static_cast<int>(window.origin.size() - window.extent.size());
  return tile_axis < 0 || origin.ndim() > 0 ? origin : origin + lang::iota(window.extent, tile_axis);
}

/// The part of `window` that `array` varies over, which broadcasts to the whole.
Window distinct_part(const Operand& array, const Window& window) {
  Window part{.extent = window.extent};
  bool gathered = false;
  bool rows_differ = false;
  for (std::size_t axis = 0; axis < window.origin.size(); ++axis) {
    const bool by_row = window.origin[axis].ndim() > 0;
    gathered |= by_row;
    rows_differ |= by_row && array.strides[axis] != 0;
    part.origin.push_back(by_row ? Tile(0) : window.origin[axis]);
  }
  if (!part.extent.empty() && array.strides.back() == 0) part.extent.back() = 1;
  if (rows_differ) return {window.origin, part.extent};
  if (gathered) part.extent.front() = 1;
  if (std::all_of(array.strides.end() - std::ssize(part.extent), array.strides.end(), std::logical_not())) {
    part.extent.clear();
  }
  return part;
}

/// Gives the tile of what is reduced, at a window.
using Terms = std::function<Tile(const Window&)>;

/// Each thread goes through the one row of `window` alone, which is slow, but takes no barrier and few registers. It
/// adds in runs, to keep its digits.
std::vector<Tile> totals_in_turn(const Reducer& reducer, const Window& window, std::int64_t length,
                                 const Terms& terms) {
  constexpr int run = 128;
  const Window one{window.origin, Shape(window.extent.size(), 1)};
  const Tile end = lang::index_parameter(length);
  std::vector<Tile> totals = reducer.identity_tiles(one.extent);
  for (const Tile first : lang::range(0, end, run)) {
    std::vector<Tile> part = reducer.identity_tiles(one.extent);
    for (const Tile column : lang::range(first, first + lang::minimum(end - first, run))) {
      const Tile term = lang::broadcast_to(terms(at_column(one, column)), one.extent);
      std::ranges::copy(reducer.combine(part, reducer.enter({term})), part.begin());
    }
    std::ranges::copy(reducer.combine(totals, part), totals.begin());
  }
  return totals;
}

/// The one result of `reducer`, given a way to find the totals of it or of a part of it, and perhaps its `terms`
/// anywhere in a row of `length`. Its later totals count only if the first is not finite.
Tile row_result(const Reducer& reducer, const Window& window, std::int64_t length, const Terms& terms,
                const std::function<std::vector<Tile>(const Reducer&)>& totals_of) {
  if (!reducer.finish) return totals_of(reducer).front();
  // Over several rows, threads would have to agree on a branch, which costs more than a second total beside the first.
  const bool has_threads = lang::target().has_threads();
  if (has_threads && (!terms || element_count(window.extent) > window.extent.back()))
    return reducer.finish(totals_of(reducer));
  const auto only = [&](std::size_t i) {
    return Reducer{{reducer.dtypes[i]}, {reducer.identities[i]}, reducer.combine, {reducer.terms[i]}};
  };
  std::vector<Tile> totals(reducer.terms.size(), totals_of(only(0)).front());
  const Tile all = has_threads ? lang::reshape(totals.front(), {}) : lang::sum(totals.front());
  lang::if_(!lang::isfinite(all), [&] {
    for (std::size_t i = 1; i < totals.size(); ++i) {
      totals[i] = (has_threads ? totals_in_turn(only(i), window, length, terms) : totals_of(only(i))).front();
    }
  });
  return reducer.finish(totals);
}

}  // namespace

std::vector<Tile> Reducer::enter(const std::vector<Tile>& inputs) const {
  if (terms.empty()) return inputs;
  std::vector<Tile> tuple;
  tuple.reserve(terms.size());
  for (const auto& term : terms) tuple.push_back(term(inputs.front()));
  return tuple;
}

std::vector<Tile> Reducer::fold(const std::vector<Tile>& tuple, const lang::ReduceOptions& options) const {
  if (!finish || lang::target().has_threads()) return lang::reduce(tuple, combine, options);
  // An interpreter folds a single array in registers.
  std::vector<Tile> totals;
  totals.reserve(tuple.size());
  for (const Tile& part : tuple) totals.push_back(lang::reduce({part}, combine, options).front());
  return totals;
}

std::vector<Tile> Reducer::identity_tiles(const Shape& extent) const {
  std::vector<Tile> tiles;
  tiles.reserve(dtypes.size());
  for (std::size_t i = 0; i < dtypes.size(); ++i) tiles.push_back(lang::full(extent, identities[i], dtypes[i]));
  return tiles;
}

std::vector<Tile> Reducer::pad(const std::vector<Tile>& tiles, const Window& window, int axis,
                               const std::optional<Tile>& length) const {
  const int array_axis = static_cast<int>(window.origin.size() - window.extent.size()) + axis;
  std::vector<Tile> padded;
  padded.reserve(tiles.size());
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    const Tile whole = lang::broadcast_to(tiles[i], window.extent);
    padded.push_back(length ? lang::where(coordinates(window, array_axis) < *length, whole, identities[i]) : whole);
  }
  return padded;
}

Window at_column(const Window& window, const Tile& column) {
  Window moved{{window.origin.begin(), window.origin.end() - 1}, window.extent};
  moved.origin.push_back(column);
  return moved;
}

Tile checked_index(const Tile& index, std::int64_t extent, const std::string& raising_operator, const Tile& unused) {
  const bool narrow = extent <= INT32_MAX;
  const Dtype dtype = narrow ? int32 : int64;
  const Dtype bits = narrow ? uint32 : uint64;
  // What `dtype` cannot hold stays out of range.
  Tile written = index;
  if (index.dtype() != dtype && itemsize(index.dtype()) >= itemsize(dtype)) {
    written = lang::minimum(written, highest(dtype));
    if (is_signed_integer(index.dtype())) written = lang::maximum(written, lowest(dtype));
  }
  written = lang::astype(written, dtype);
  const Tile size = lang::parameter(extent, dtype);
  const bool raises = !raising_operator.empty();
  const Tile position = raises ? lang::where(written < 0, written + size, written) : written;
  const Tile valid = lang::bitcast(position, bits) < lang::bitcast(size, bits);
  if (raises) {
    lang::check(
        valid || unused, str(raising_operator, ": index {} is out of range for an axis of length {}"),
        {index.dtype() == uint64 ? lang::minimum(index, INT64_MAX) : index, lang::broadcast_to(size, index.shape())});
  }
  return lang::where(valid, position, -1);
}

Operand prepend(IndexedAxis axis, Operand array) {
  array.shape.insert(array.shape.begin(), axis.extent);
  array.strides.insert(array.strides.begin(), axis.stride);
  return array;
}

const Operand* Formula::Term::array() const {
  if (const auto* load = std::get_if<Load>(&kind)) return &load->array;
  if (const auto* position = std::get_if<Position>(&kind)) return &position->array;
  if (const auto* lookup = std::get_if<Lookup>(&kind)) return &lookup->array;
  return nullptr;
}

Operand* Formula::Term::array() { return const_cast<Operand*>(std::as_const(*this).array()); }

int Formula::add(Term term) {
  terms.push_back(std::move(term));
  return static_cast<int>(terms.size()) - 1;
}

std::vector<Operand*> Formula::arrays() {
  std::vector<Operand*> found;
  for (Term& term : terms) {
    if (Operand* array = term.array()) found.push_back(array);
  }
  return found;
}

std::vector<Operand> Formula::memory() const {
  std::vector<Operand> found;
  for (const Term& term : terms) {
    if (const auto* load = std::get_if<Load>(&term.kind)) found.push_back(load->array);
    if (const auto* lookup = std::get_if<Lookup>(&term.kind)) found.push_back(prepend(lookup->axis, lookup->array));
  }
  return found;
}

bool Formula::reduces_rows() const {
  return std::ranges::any_of(terms, [](const Term& term) { return std::holds_alternative<RowReduction>(term.kind); });
}

void Formula::regroup(const Regrouping& groups) {
  shape = kernels::regroup(shape, groups);
  for (Operand* array : arrays()) *array = kernels::regroup(*array, groups);
}

Formula load_formula(const std::vector<Operand>& arrays) {
  Formula formula{.shape = arrays.front().shape};
  for (const Operand& array : arrays) {
    formula.results.push_back(static_cast<int>(formula.terms.size()));
    formula.terms.emplace_back().kind.emplace<Formula::Load>(array);
  }
  return formula;
}

/// The terms at one window, each recorded when it is first needed.
class Evaluator::Pass {
 public:
  Pass(const Evaluator& evaluator, Window window, std::vector<Tile> given = {})
      : evaluator_(evaluator), window_(std::move(window)), given_(std::move(given)), tiles_(evaluator.known_) {}

  const Tile& get(int number) {
    std::optional<Tile>& tile = tiles_[number];
    if (tile) return *tile;
    const Formula::Term& term = evaluator_.formula_.terms[number];
    Inputs inputs{.view = evaluator_.views_[number] ? &*evaluator_.views_[number] : nullptr};
    for (const int argument : term.arguments) inputs.arguments.push_back(get(argument));
    return tile.emplace(std::visit([&](const auto& kind) { return compute(kind, inputs); }, term.kind));
  }

  std::vector<Tile> results() {
    std::vector<Tile> tiles;
    tiles.reserve(evaluator_.formula_.results.size());
    for (const int result : evaluator_.formula_.results)
      tiles.push_back(lang::broadcast_to(get(result), window_.extent));
    return tiles;
  }

 private:
  struct Inputs {
    const lang::View* view = nullptr;
    std::vector<Tile> arguments;
  };

  Tile compute(const Formula::Load& load, const Inputs& inputs) const {
    const Window part = distinct_part(load.array, window_);
    return lang::load(*inputs.view, part.origin, part.extent);
  }

  Tile compute(const Formula::Position& position, const Inputs& /*inputs*/) const {
    const Operand& array = position.array;
    Tile sum = lang::parameter(array.offset, array.dtype);
    for (int axis = 0; axis < std::ssize(array.shape); ++axis) {
      if (array.strides[axis] == 0) continue;
      const Tile along = coordinates(window_, axis);
      const Tile stride = array.strides[axis] == 1 ? Tile(1) : lang::parameter(array.strides[axis], array.dtype);
      sum = sum + lang::astype(along, array.dtype) * stride;
    }
    return sum;
  }

  Tile compute(const Formula::Lookup& lookup, const Inputs& inputs) const {
    const Tile& index = inputs.arguments.front();
    const Tile position = checked_index(index, lookup.axis.extent, lookup.raising_operator, overhangs(index.shape()));
    const Tile safe = lang::astype(position, inputs.view->shape(0).dtype());
    std::vector<Tile> origin{safe.ndim() == 0 ? safe : lang::broadcast_to(safe, window_.extent)};
    for (const Tile& coordinate : window_.origin) origin.push_back(coordinate);
    return lang::load(*inputs.view, origin, window_.extent);
  }

  Tile compute(const Formula::Given& given, const Inputs& /*inputs*/) const { return given_[given.index]; }

  static Tile compute(const Formula::Apply& apply, const Inputs& inputs) { return apply(inputs.arguments); }

  Tile compute(const Formula::RowReduction& row, const Inputs& inputs) const {
    const int last = static_cast<int>(window_.extent.size()) - 1;
    // What follows from an earlier reduction cannot be had for a part of the row.
    const Formula& formula = evaluator_.formula_;
    const Formula::Term& first = *std::ranges::find_if(formula.terms, [](const Formula::Term& term) {
      return std::holds_alternative<Formula::RowReduction>(term.kind);
    });
    Terms terms;
    if (&std::get<Formula::RowReduction>(first.kind) == &row) {
      terms = [&](const Window& part) { return Pass(evaluator_, part).get(first.arguments.front()); };
    }
    return row_result(row.reducer, window_, formula.shape.back(), terms, [&](const Reducer& reducer) {
      return reducer.fold(
          reducer.pad(reducer.enter(inputs.arguments), window_, last, evaluator_.ragged_row_length(window_)),
          {.axis = last, .keepdims = true});
    });
  }

  /// Which elements of a tile of `shape`, at the window's origin, lie beyond the array.
  Tile overhangs(const Shape& shape) const {
    const Window part{window_.origin, shape};
    const Shape& whole = evaluator_.formula_.shape;
    Tile beyond = false;
    for (int axis = 0; axis < std::ssize(whole) && !shape.empty(); ++axis) {
      beyond = beyond || coordinates(part, axis) >= lang::index_parameter(whole[axis]);
    }
    return beyond;
  }

  const Evaluator& evaluator_;
  Window window_;
  std::vector<Tile> given_;
  std::vector<std::optional<Tile>> tiles_;
};

Evaluator::Evaluator(Formula formula)
    : formula_(std::move(formula)), views_(formula_.terms.size()), known_(formula_.terms.size()) {
  for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
    const Formula::Term& term = formula_.terms[i];
    if (const auto* load = std::get_if<Formula::Load>(&term.kind)) {
      views_[i].emplace(lang::input(load->array));
    } else if (const auto* lookup = std::get_if<Formula::Lookup>(&term.kind)) {
      views_[i].emplace(lang::input(prepend(lookup->axis, lookup->array)));
    } else if (const auto* apply = std::get_if<Formula::Apply>(&term.kind); apply && term.arguments.empty()) {
      known_[i].emplace((*apply)({}));
    }
  }
}

std::optional<Tile> Evaluator::ragged_row_length(const Window& window) const {
  if (formula_.shape.back() % window.extent.back() == 0) return {};
  return lang::index_parameter(formula_.shape.back());
}

void Evaluator::reduce_rows(const Window& window) {
  const int last = static_cast<int>(window.extent.size()) - 1;
  for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
    const auto* row = std::get_if<Formula::RowReduction>(&formula_.terms[i].kind);
    if (row == nullptr) continue;
    const std::optional<Tile> ragged = ragged_row_length(window);
    const Terms terms = [&](const Window& part) { return Pass(*this, part).get(formula_.terms[i].arguments.front()); };
    known_[i].emplace(row_result(row->reducer, window, formula_.shape.back(), terms, [&](const Reducer& reducer) {
      std::vector<Tile> totals = reducer.identity_tiles(window.extent);
      for (const Tile column : lang::range(0, lang::index_parameter(formula_.shape.back()), window.extent.back())) {
        const Window part = at_column(window, column);
        const Tile values = terms(part);
        std::ranges::copy(reducer.combine(totals, reducer.pad(reducer.enter({values}), part, last, ragged)),
                          totals.begin());
      }
      return reducer.fold(totals, {.axis = last, .keepdims = true});
    }));
  }
}

std::vector<Tile> Evaluator::at(const Window& window, const std::vector<Tile>& given) const {
  return Pass(*this, window, given).results();
}

std::vector<Tile> Evaluator::at_with_loads_first(const Window& window) const {
  Pass pass(*this, window);
  for (int i = 0; i < std::ssize(formula_.terms); ++i) {
    if (std::holds_alternative<Formula::Load>(formula_.terms[i].kind)) pass.get(i);
  }
  return pass.results();
}

}  // namespace tegula::kernels
