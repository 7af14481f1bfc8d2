#include "lang/trace.h"

#include <algorithm>

#include "core/extent.h"
#include "lang/recorder.h"
#include "lang/split_batches.h"

namespace tegula::lang {
namespace {

/// Gives nothing if `index_dtype` is too narrow.
std::optional<Call> record(const Target& target, Dtype index_dtype, const std::function<Grid()>& body) {
  Recorder recorder(target, index_dtype);
  Grid grid;
  try {
    grid = body();
  } catch (const Error&) {
    // Such as a size, given as a plain number, that the index dtype cannot hold.
    if (!recorder.needs_wider_index()) throw;
  }
  for (const std::int64_t extent : {grid.x, grid.y, grid.z}) {
    require(extent >= 0, "a grid cannot have extents ", Shape{grid.x, grid.y, grid.z});
    recorder.reach(extent);
  }
  if (recorder.needs_wider_index()) return std::nullopt;
  Call call = recorder.take_call();
  if (recorder.needs_wider_index()) return std::nullopt;
  call.grid = grid;
  call.kernel.grid_rank = std::max(call.kernel.grid_rank, grid.z != 1 ? 3 : grid.y != 1 ? 2 : 1);
  // Barriers keep a memory order within one block, so it may matter that a block is alone.
  if (!target.ordered_atomics && block_count(grid) <= 1 && has_ordered_atomics(call.kernel)) call.kernel.grid_rank = 0;
  return call;
}

/// What a kernel reads through one operand can change if it writes to that memory through another.
void share_writability(Call& call) {
  std::vector<int> written;
  for (std::size_t i = 0; i < call.buffers.size(); ++i) {
    if (call.kernel.buffers[i].writable) written.push_back(call.buffers[i].slot);
  }
  for (std::size_t i = 0; i < call.buffers.size(); ++i) {
    call.kernel.buffers[i].writable = std::ranges::find(written, call.buffers[i].slot) != written.end();
  }
}

/// Keeps the arguments that operations name in their first attribute, and renumbers those attributes. Gives each
/// argument's new place, or -1.
template <class Parameter, class Argument>
std::vector<int> drop_unused(ir::Region& body, bool (*names_one)(Opcode), std::vector<Parameter>& parameters,
                             std::vector<Argument>& arguments) {
  std::vector<bool> used(parameters.size());
  walk(body, [&](const ir::Op& op) {
    if (names_one(op.code)) used[op.attributes[0]] = true;
  });
  std::vector<int> places(parameters.size(), -1);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) continue;
    places[i] = static_cast<int>(kept);
    std::swap(parameters[kept], parameters[i]);
    std::swap(arguments[kept++], arguments[i]);
  }
  parameters.resize(kept);
  arguments.resize(kept);
  walk_mutable(body, [&](ir::Op& op) {
    if (names_one(op.code)) op.attributes[0] = places[op.attributes[0]];
  });
  return places;
}

bool is_parameter(Opcode code) { return code == Opcode::parameter; }

}  // namespace

Call trace(std::string name, const Target& target, const std::function<Grid()>& body) {
  std::optional<Call> recorded;
  for (Dtype index_dtype = int32; !recorded; index_dtype = int64) recorded = record(target, index_dtype, body);
  Call call = std::move(*recorded);
  ir::Kernel& kernel = call.kernel;
  kernel.name = std::move(name);
  share_writability(call);
  simplify(kernel);
  split_batches(kernel);
  drop_unused(kernel.body, ir::is_access, kernel.buffers, call.buffers);
  call.scalar_places = drop_unused(kernel.body, is_parameter, kernel.scalars, call.scalars);
  verify(kernel);
  return call;
}

}  // namespace tegula::lang
