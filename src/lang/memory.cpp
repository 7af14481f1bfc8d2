// Loads and stores.
#include "lang/memory.h"

#include "lang/arguments.h"

namespace tegula::lang {

Value spread(Recorder& recorder, Value value, const Shape& shape) {
  return recorder.type(value).shape.empty() ? value : recorder.broadcast(value, shape);
}

ir::Access locate(Recorder& recorder, const char* name, const Recorder::ViewState& view,
                  const std::vector<Tile>& origin, const Shape& shape, const std::optional<Tile>& mask) {
  recorder.require(origin.size() == view.rank(), name, ": the view has rank ", view.rank(), " but the origin has ",
                   origin.size(), " entries");
  ir::Access access{.buffer = view.buffer, .offset = view.offset};
  access.mask =
      mask ? spread(recorder, condition_value(recorder, "a mask", *mask), shape) : recorder.constant(true, bool_);
  auto entry = origin.begin();
  for (const auto& axis : view.axes) {
    if (axis.position) {
      access.axes.push_back({*axis.position, axis.size, axis.stride});
      continue;
    }
    const auto tile_axis = static_cast<int>(std::ssize(shape) - (origin.end() - entry));
    Value index = position_value(recorder, "an origin", *entry++, recorder.index_dtype());
    Type type = recorder.type(index);
    if (type.shape.size() == 1 && tile_axis >= 0) {
      type.shape.resize(shape.size() - static_cast<std::size_t>(tile_axis), 1);
      index = recorder.emit(Opcode::reshape, {index}, type);
    }
    access.axes.push_back({spread(recorder, index, shape), axis.size, axis.stride,
                           type.shape.empty() && tile_axis >= 0 ? tile_axis : -1});
  }
  return access;
}

Tile load(const View& view, const std::vector<Tile>& origin, const Shape& shape, const LoadOptions& options,
          Where where) {
  Recorder& recorder = Recorder::at(where);
  const auto& state = recorder.read(view);
  const Dtype dtype = state.whole.dtype;
  require_tile_shape(recorder, "load", shape);
  ir::Access access = locate(recorder, "load", state, origin, shape, options.mask);
  // A fill of -1 that wrapped would look like data.
  access.data = options.fill ? spread(recorder, recorder.exact_value(recorder.read(*options.fill), dtype), shape)
                             : recorder.constant(0, dtype);
  const Value result = recorder.new_value({dtype, shape});
  ir::Op op{.code = Opcode::load, .results = {result}};
  access.write_to(op);
  recorder.append(std::move(op));
  return recorder.tile(result);
}

void store(const View& view, const std::vector<Tile>& origin, const Tile& value, const StoreOptions& options,
           Where where) {
  Recorder& recorder = Recorder::at(where);
  const auto& state = recorder.read(view);
  recorder.require(state.writable, "store: the view is an input, which is read-only");
  const Value data = recorder.value(value, state.whole.dtype);
  ir::Access access = locate(recorder, "store", state, origin, recorder.type(data).shape, options.mask);
  access.data = data;
  ir::Op op{.code = Opcode::store};
  access.write_to(op);
  recorder.append(std::move(op));
}

}  // namespace tegula::lang
