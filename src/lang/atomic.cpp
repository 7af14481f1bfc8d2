// The atomics: every form comes down to one operation on a tile, which loops take through a view of any size.
#include <algorithm>

#include "core/extent.h"
#include "lang/arguments.h"
#include "lang/memory.h"

namespace tegula::lang {
namespace {

using ir::Atomic;

/// Of one axis of something that takes part in an atomic.
struct Extent {
  std::optional<std::int64_t> known = 1;  ///< While the kernel is recorded.
  std::optional<Value> size;              ///< Of a view's axis, when it runs.

  bool is_one() const { return known == 1; }
};
using Extents = std::vector<Extent>;

Extents extents_of(const Shape& shape) {
  Extents extents;
  for (const std::int64_t extent : shape) extents.push_back({extent});
  return extents;
}

Extents extents_of(const Recorder::ViewState& view) {
  Extents extents;
  for (std::size_t i = view.hidden; i < view.axes.size(); ++i) {
    extents.push_back({view.axes[i].narrowed ? view.axes[i].asked : view.whole.shape[i], view.axes[i].size});
  }
  return extents;
}

/// With axes of extent 1 before them, up to `rank`.
Extents aligned(Extents extents, std::size_t rank) {
  extents.insert(extents.begin(), std::max(rank, extents.size()) - extents.size(), {});
  return extents;
}

std::string describe(const Extents& extents) {
  std::vector<std::string> parts;
  for (const Extent& extent : extents) parts.push_back(extent.known ? str(*extent.known) : "?");
  return str('[', join(parts, ", "), ']');
}

bool is_whole(const Recorder::ViewState& view) {
  return view.hidden == 0 && std::ranges::none_of(view.axes, &Recorder::ViewState::Axis::narrowed);
}

/// The `width` neighbours that start at `view`, if that is one element of an array.
std::optional<Elements> run_from(Recorder& recorder, const View& view, int width) {
  Recorder::ViewState line = recorder.read(view);
  if (width == 1 || line.rank() > 0 || line.hidden == 0) return std::nullopt;
  const Value start = std::exchange(line.axes[--line.hidden].position, std::nullopt).value_or(Value{});
  return Elements(Recorder::view(std::move(line)), {recorder.tile(start)}, {width});
}

Atomic::Order resolve_order(const Recorder& recorder, const char* name, Atomic::Kind kind,
                            std::optional<MemoryOrder> given) {
  const bool loads = kind == Atomic::load;
  const bool stores = kind == Atomic::store;
  const auto index =
      static_cast<std::size_t>(given.value_or(loads || stores ? MemoryOrder::seq_cst : MemoryOrder::relaxed));
  constexpr std::array orders{Atomic::relaxed, Atomic::acquire, Atomic::acquire,
                              Atomic::release, Atomic::acq_rel, Atomic::seq_cst};
  recorder.require(index < orders.size(), name, ": there is no memory order ", index);
  const Atomic::Order order = orders[index];
  const bool impossible =
      (loads || stores) && (order == Atomic::acq_rel || order == (loads ? Atomic::release : Atomic::acquire));
  recorder.require(!impossible, name, ": a ", loads ? "load cannot release" : "store cannot acquire",
                   ", so memory_order cannot be ", given == MemoryOrder::consume ? "consume" : to_string(order));
  return order;
}

struct Request {
  const char* name;
  Atomic atomic;
  Elements dst;
  TileOrView value;
  std::optional<Tile> expected;
  std::optional<Tile> mask;
  bool gives_previous;
};

class AtomicRecorder {
 public:
  AtomicRecorder(const Request& request, const Where& where)
      : recorder_(Recorder::at(where)),
        request_(request),
        where_(where),
        view_(recorder_.read(request.dst.view)),
        source_(std::get_if<View>(&request.value)),
        values_(source_ != nullptr ? extents_of(recorder_.read(*source_))
                                   : extents_of(std::get<Tile>(request.value).shape())),
        places_(place_extents()) {}

  std::optional<Tile> record() {
    check_types();
    check_shapes();
    choose_tile();
    check_neighbours();
    const Value previous = sweep({});
    return request_.gives_previous ? std::optional(recorder_.tile(previous)) : std::nullopt;
  }

 private:
  bool follows_value() const { return request_.dst.origin && !request_.dst.shape; }

  Extents place_extents() const {
    const auto& [view, origin, shape] = request_.dst;
    if (!origin) return extents_of(view_);
    if (shape) {
      require_tile_shape(recorder_, request_.name, *shape);
      return extents_of(*shape);
    }
    Extents extents = values_;
    for (const Tile& entry : *origin) extents = aligned(extents, entry.ndim());
    for (auto entry = origin->begin(); entry != origin->end(); ++entry) {
      Shape picked = entry->shape();
      const auto axes_left = static_cast<std::size_t>(origin->end() - entry);
      if (picked.size() == 1 && axes_left <= extents.size()) picked.resize(axes_left, 1);
      for (auto extent = extents.end() - std::ssize(picked); const std::int64_t count : picked) {
        if (count > 1) *extent = {count};
        ++extent;
      }
    }
    return extents;
  }

  void check_types() const {
    const Dtype dtype = view_.whole.dtype;
    const Atomic::Kind kind = request_.atomic.kind;
    const bool bitwise = kind >= Atomic::bit_and;
    const bool suits = is_floating(dtype) ? !bitwise && itemsize(dtype) >= 2 : itemsize(dtype) >= 4;
    recorder_.require(suits, request_.name, ": works on integers of 32 and 64 bits",
                      bitwise ? "" : " and on floats of 16 or more", ", not on ", dtype);
    recorder_.require(view_.writable || kind == Atomic::load, request_.name,
                      ": the view is an input, which is read-only");
  }

  void check_shapes() const {
    const auto& [view, origin, shape] = request_.dst;
    if (source_ != nullptr && !origin && is_whole(view_) && is_whole(recorder_.read(*source_))) {
      recorder_.require(view_.whole.shape == recorder_.read(*source_).whole.shape, request_.name,
                        ": two whole views must have equal shapes, not ", describe(places_), " and ",
                        describe(values_));
    }
    if (request_.atomic.width == 1) return;
    const bool picks_last = origin && !origin->empty() && origin->back().ndim() > 0;
    const bool has_neighbours = view_.rank() > 0 && !places_.empty() && !places_.back().is_one() &&
                                (!picks_last || origin->back().shape(-1) > 1);
    recorder_.require(has_neighbours, request_.name, ": dst must have neighbours along its last axis");
  }

  /// Index tiles name every element of a pair or a four. One that names only their starts would lose the others.
  void check_neighbours() const {
    const auto& [view, origin, shape] = request_.dst;
    const int width = request_.atomic.width;
    if (width == 1 || !origin) return;
    for (auto entry = origin->begin(); entry != origin->end(); ++entry) {
      const auto axes_left = static_cast<std::size_t>(origin->end() - entry);
      const bool runs_down = entry->ndim() == 1 && axes_left > 1 && axes_left <= places_.size();
      if (entry->ndim() == 0 || entry->shape(-1) == 1 || runs_down) continue;
      const Tile positions = astype(*entry, recorder_.index_dtype());
      const Tile column = iota(positions.shape(), -1);
      const Tile start = gather(positions, column - column % width, -1);
      const Tile is_skipped = (positions < 0 && start < 0) || !request_.mask.value_or(true);
      check(positions == (axes_left == 1 ? start + column % width : start) || is_skipped,
            str(request_.name, ": an index tile must name neighbours, ", width,
                " at a time, but position {} goes with {}; name each element, or use atomic_add"),
            {positions, start}, where_);
    }
  }

  /// The extent that is not 1 on one axis of `parties`: a tile's, if there is one.
  Extent agree(const std::vector<std::pair<const char*, Extents>>& parties, std::size_t rank, std::size_t axis) const {
    Extent agreed;
    std::string first;
    for (const auto& [role, extents] : parties) {
      const Extent extent = aligned(extents, rank)[axis];
      if (extent.is_one()) continue;
      const std::string party = str(role, " has extents ", describe(extents));
      if (agreed.is_one()) {
        first = party;
      } else if (agreed.known && extent.known) {
        recorder_.require(agreed.known == extent.known, request_.name, ": ", first, " but ", party);
      } else {
        check(count(agreed) == count(extent), str(request_.name, ": ", first, " and ", party, ", where {} meets {}"),
              {count(agreed), count(extent)}, where_);
      }
      if (agreed.is_one() || !extent.size) agreed = extent;
    }
    return agreed;
  }

  Tile count(const Extent& extent) const {
    return extent.known ? Tile(*extent.known) : recorder_.tile(extent.size.value_or(Value{}));
  }

  void choose_tile() {
    std::vector<std::pair<const char*, Extents>> parties = {{"dst", places_}, {"value", values_}};
    if (request_.expected) parties.emplace_back("expected", extents_of(request_.expected->shape()));
    if (request_.mask) parties.emplace_back("mask", extents_of(request_.mask->shape()));
    std::size_t rank = 0;
    for (const auto& [role, extents] : parties) rank = std::max(rank, extents.size());

    std::vector<std::size_t> swept;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const Extent extent = agree(parties, rank, axis);
      recorder_.require(extent.known || !request_.gives_previous, request_.name,
                        ": the previous values are a tile, which cannot have an extent that only the run knows");
      stops_.push_back(request_.gives_previous ? std::nullopt : extent.size);
      tile_.push_back(stops_.back() ? 1 : extent.known.value_or(1));
      if (stops_.back()) swept.push_back(axis);
    }
    require_tile_shape(recorder_, request_.name, tile_);

    // A view's sizes are run-time values, so the steps of a sweep do not depend on them.
    const std::int64_t room = floor_pow2(std::max<std::int64_t>(
        std::clamp<std::int64_t>(target().tile_elements(), 128, 1024) / element_count(tile_), 1));
    const std::int64_t rows = swept.size() > 1 ? std::min<std::int64_t>(room, 8) : 1;
    if (rows > 1) tile_[swept[swept.size() - 2]] = rows;
    if (!swept.empty()) tile_[swept.back()] = room / rows;
  }

  /// `at` has the tile's position on each axis so far.
  Value sweep(std::vector<Value> at) {
    const std::size_t axis = at.size();
    if (axis == tile_.size()) return emit(at);
    const std::optional<Value> stop = stops_[axis];
    at.push_back(recorder_.constant(0, recorder_.index_dtype()));
    if (!stop) return sweep(at);
    for (const Tile position : range(0, recorder_.tile(*stop), tile_[axis], where_)) {
      recorder_.open_loops().back().text = ir::sweep_text;
      at.back() = recorder_.value(position);
      sweep(at);
    }
    return {};
  }

  /// Where the tile at `at` lies in a view. It moves along the axes on which `spans` is not 1.
  ir::Access locate_tile(const Recorder::ViewState& view, const std::vector<Tile>& origin, const Extents& extents,
                         const Extents& spans, const std::vector<Value>& at) const {
    const std::size_t missing = tile_.size() - extents.size();
    Shape shape;
    for (std::size_t i = 0; i < extents.size(); ++i) shape.push_back(extents[i].is_one() ? 1 : tile_[missing + i]);
    ir::Access access = locate(recorder_, request_.name, view, origin, shape, {});
    for (ir::Access::Axis& axis : access.axes) {
      axis.index = spread(recorder_, axis.index, tile_);
      if (axis.tile_axis < 0) continue;
      axis.tile_axis =
          aligned(spans, extents.size())[axis.tile_axis].is_one() ? -1 : axis.tile_axis + static_cast<int>(missing);
      if (axis.tile_axis >= 0)
        axis.index = recorder_.value(recorder_.tile(axis.index) + recorder_.tile(at[axis.tile_axis]));
    }
    return access;
  }

  Value append(Opcode code, const ir::Access& access, Dtype dtype) const {
    const Value result = recorder_.new_value({dtype, tile_});
    ir::Op op{.code = code, .results = {result}, .atomic = code == Opcode::atomic ? request_.atomic : Atomic{}};
    access.write_to(op);
    recorder_.append(std::move(op));
    return result;
  }

  /// Reads the values from their view, and takes what lies outside that from `mask`.
  Tile load_values(const std::vector<Value>& at, Value& mask) const {
    const Recorder::ViewState view = recorder_.read(*source_);
    ir::Access access = locate_tile(view, std::vector<Tile>(view.rank(), 0), values_, values_, at);
    access.data = recorder_.constant(0, view.whole.dtype);
    const Extents places = aligned(places_, tile_.size());
    for (std::size_t i = 0; i < view.axes.size(); ++i) {
      const auto& [index, size, stride, tile_axis] = access.axes[i];
      // A whole axis ends where a view's that it meets does, and its padding is then outside dst.
      const bool overhangs = tile_axis >= 0 && stops_[tile_axis] && (follows_value() || places[tile_axis].is_one());
      if (!view.axes[i].narrowed && !view.axes[i].position && !overhangs) continue;
      const Tile position = recorder_.tile(index) + (tile_axis < 0 ? Tile(0) : iota(tile_, tile_axis));
      mask = recorder_.value(recorder_.tile(mask) && position >= 0 && position < recorder_.tile(size));
    }
    return recorder_.tile(append(Opcode::load, access, view.whole.dtype));
  }

  Value emit(const std::vector<Value>& at) const {
    const Dtype dtype = view_.whole.dtype;
    const auto filled = [&](const Tile& tile) { return recorder_.broadcast(recorder_.value(tile, dtype), tile_); };
    ir::Access access = locate_tile(view_, request_.dst.origin.value_or(std::vector<Tile>(view_.rank(), 0)), places_,
                                    follows_value() ? values_ : places_, at);
    if (request_.mask) access.mask = spread(recorder_, condition_value(recorder_, "a mask", *request_.mask), tile_);
    access.data = filled(source_ != nullptr ? load_values(at, access.mask) : std::get<Tile>(request_.value));
    if (request_.expected) access.expected = filled(*request_.expected);
    return append(Opcode::atomic, access, dtype);
  }

  Recorder& recorder_;
  const Request& request_;
  Where where_;
  Recorder::ViewState view_;
  const View* source_;  // Of the values, unless they are a tile.
  Extents values_, places_;
  Shape tile_;
  std::vector<std::optional<Value>> stops_;  // Of the axes that loops sweep.
};

std::optional<Tile> perform(const char* name, Atomic atomic, const Elements& dst, const TileOrView& value,
                            const AtomicOptions& options, const Where& where,
                            const std::optional<Tile>& expected = {}) {
  Recorder& recorder = Recorder::at(where);
  const bool optional_result = atomic.kind >= Atomic::add && atomic.kind <= Atomic::max;
  recorder.require(!options.use_tma || atomic.kind == Atomic::add, name, ": only additions take use_tma");
  recorder.require(!options.return_prev || atomic.kind != Atomic::store, name,
                   ": has no previous values to return; use atomic_exchange");
  atomic.order = resolve_order(recorder, name, atomic.kind, options.memory_order);
  atomic.bulk = options.use_tma;
  const bool gives_previous = optional_result ? options.return_prev : atomic.kind != Atomic::store;
  return AtomicRecorder({name, atomic, dst, value, expected, options.mask, gives_previous}, where).record();
}

Tile previous(const char* name, Atomic::Kind kind, const Elements& dst, const TileOrView& value,
              const AtomicOptions& options, const Where& where, const std::optional<Tile>& expected = {}) {
  return perform(name, {kind}, dst, value, options, where, expected).value_or(0);
}

std::optional<Tile> add_neighbours(const char* name, std::uint8_t width, const Elements& dst, const TileOrView& value,
                                   const AtomicOptions& options, const Where& where) {
  Recorder& recorder = Recorder::at(where);
  const auto widened = [&]() -> TileOrView {
    if (const Tile* tile = std::get_if<Tile>(&value)) {
      return tile->ndim() == 0 ? full({width}, *tile, dst.view.dtype(), where) : *tile;
    }
    const std::optional<Elements> run = run_from(recorder, std::get<View>(value), width);
    return run ? load(run->view, run->origin.value_or(std::vector<Tile>()), {width}, {}, where) : value;
  };
  const std::optional<Elements> run = dst.origin ? std::nullopt : run_from(recorder, dst.view, width);
  // A scalar is broadcast anyway, except where dst takes its extents from the value.
  const bool as_given = std::holds_alternative<Tile>(value) && (!dst.origin || dst.shape);
  return perform(name, {.kind = Atomic::add, .width = width}, run.value_or(dst), as_given ? value : widened(), options,
                 where);
}

}  // namespace

std::optional<Tile> atomic_add(const Elements& dst, const TileOrView& value, const AtomicOptions& options,
                               Where where) {
  return perform("atomic_add", {Atomic::add}, dst, value, options, where);
}

std::optional<Tile> atomic_addx2(const Elements& dst, const TileOrView& value, const AtomicOptions& options,
                                 Where where) {
  return add_neighbours("atomic_addx2", 2, dst, value, options, where);
}

std::optional<Tile> atomic_addx4(const Elements& dst, const TileOrView& value, const AtomicOptions& options,
                                 Where where) {
  return add_neighbours("atomic_addx4", 4, dst, value, options, where);
}

std::optional<Tile> atomic_max(const Elements& dst, const TileOrView& value, const AtomicOptions& options,
                               Where where) {
  return perform("atomic_max", {Atomic::max}, dst, value, options, where);
}

std::optional<Tile> atomic_min(const Elements& dst, const TileOrView& value, const AtomicOptions& options,
                               Where where) {
  return perform("atomic_min", {Atomic::min}, dst, value, options, where);
}

Tile atomic_load(const Elements& src, const AtomicOptions& options, Where where) {
  return previous("atomic_load", Atomic::load, src, Tile(0), options, where);
}

void atomic_store(const Elements& dst, const TileOrView& src, const AtomicOptions& options, Where where) {
  perform("atomic_store", {Atomic::store}, dst, src, options, where);
}

Tile atomic_cas(const Elements& dst, const Tile& expected, const Tile& value, const AtomicOptions& options,
                Where where) {
  return previous("atomic_cas", Atomic::cas, dst, value, options, where, expected);
}

Tile atomic_exchange(const Elements& dst, const TileOrView& value, const AtomicOptions& options, Where where) {
  return previous("atomic_exchange", Atomic::exchange, dst, value, options, where);
}

Tile atomic_and(const Elements& dst, const TileOrView& value, const AtomicOptions& options, Where where) {
  return previous("atomic_and", Atomic::bit_and, dst, value, options, where);
}

Tile atomic_or(const Elements& dst, const TileOrView& value, const AtomicOptions& options, Where where) {
  return previous("atomic_or", Atomic::bit_or, dst, value, options, where);
}

Tile atomic_xor(const Elements& dst, const TileOrView& value, const AtomicOptions& options, Where where) {
  return previous("atomic_xor", Atomic::bit_xor, dst, value, options, where);
}

}  // namespace tegula::lang
