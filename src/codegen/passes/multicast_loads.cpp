// Which blocks load the same tile follows from their own arithmetic, so the producer works it out as it runs:
//
//   j = f(block_id(0))            j0 = f(first), j1 = f(first + 1), where `first` starts this block's cluster
//   fetch b[k, j]          =>     if (j0 == j1) multicast b[k, j] else fetch b[k, j]
//
// The blocks fill each other's slots, so they must all take the same turns round their rings.
#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/text.h"
#include "lang/dead_code.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Of a swizzle's period. A block's part of a tile has at least so many.
constexpr std::int64_t least_rows = 8;

bool is_block_along_x(const ir::Op& op) { return op.code == Opcode::block_id && op.attributes[0] == 0; }

class Multicaster {
 public:
  Multicaster(ir::Kernel& kernel, Rings& rings, int cluster) : kernel_(kernel), rings_(rings), cluster_(cluster) {}

  void run(Remarks& remarks) {
    if (!has_producer(kernel_)) return;
    ir::Region& producer = kernel_.body.ops[0].regions[0];
    if (const std::optional<Remark> obstacle = find_obstacle(producer)) return remarks.push_back(*obstacle);
    bool shares = false;
    ir::walk(producer, [&](const ir::Op& op) {
      if (op.code != Opcode::fetch || !can_share(op)) return;
      shares = true;
      rings_.at(op.text).cluster = cluster_;
      remarks.push_back({op.location, str(ir::to_string(kernel_.type(op.result())), " is multicast to the ", cluster_,
                                          " blocks of a cluster, whenever they all load it")});
    });
    if (!shares) return;
    share_fetches(producer);
    disarm_fillers();
    ir::drop_dead_code(kernel_);
  }

 private:
  bool can_share(const ir::Op& fetch) const {
    const Shape& shape = kernel_.type(fetch.result()).shape;
    return rings_.at(fetch.text).means == Ring::tma && shape.size() == 2 && shape[0] >= least_rows * cluster_;
  }

  bool varies(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value value) { return varying_.contains(value); });
  }

  std::optional<Remark> find_obstacle(const ir::Region& producer) {
    std::optional<Remark> found;
    const auto refuse = [&](const ir::Op& op, std::string_view why) {
      if (!found) found = {op.location, str("the cluster, since this `", ir::to_string(op.code), "` ", why), true};
    };
    ir::walk(producer, [&](const ir::Op& op) {
      if (is_block_along_x(op) || varies(op.operands)) varying_.insert(op.results.begin(), op.results.end());
    });
    ir::walk(producer, [&](const ir::Op& op) {
      const auto yields_such = [&](const ir::Region& region) { return varies(region.yields); };
      if (!op.regions.empty() && (varies(op.operands) || std::ranges::any_of(op.regions, yields_such)))
        refuse(op, "depends on block_id(0)");
    });
    // A filler's stores do not happen, so it might never leave a loop that reads them back.
    const Facts facts(kernel_);
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (is_loop(op.code) && !facts.steers_independently(op)) refuse(op, "depends on more than the arguments");
    });
    return found;
  }

  void share_fetches(ir::Region& producer) {
    std::vector<Cloner> members(cluster_, Cloner(kernel_));
    rewrite(kernel_, producer, [&](Rewriter& out, ir::Op& op) {
      if (op.code == Opcode::fetch && rings_.at(op.text).cluster > 1) return share(out, std::move(op), members);
      const ir::Op original = op.regions.empty() ? op : ir::Op{};
      out.keep(std::move(op));
      if (original.code == Opcode::fetch || !varies(original.results)) return;
      for (int rank = 0; rank < cluster_; ++rank) {
        if (is_block_along_x(original)) {
          members[rank].map(original.result(), block_of_member(out, rank));
        } else {
          out.keep(members[rank].clone(original));
        }
      }
    });
  }

  Value block_of_member(Rewriter& out, int rank) {
    const Dtype dtype = kernel_.index_dtype;
    const Value own = *launched_.insert(out.make(Opcode::block_id, {dtype, {}}, {}, {0})).first;
    const Value first = out.apply(Opcode::bit_and, {own, out.constant(-cluster_, dtype)});
    return out.apply(Opcode::minimum, {out.apply(Opcode::add, {first, out.constant(rank, dtype)}), last_block(out)});
  }

  Value last_block(Rewriter& out) const {
    const Dtype dtype = kernel_.index_dtype;
    return out.apply(Opcode::subtract, {out.make(Opcode::grid_size, {dtype, {}}, {}, {0}), out.constant(1, dtype)});
  }

  void share(Rewriter& out, ir::Op fetch, const std::vector<Cloner>& members) {
    const ir::Access access = ir::Access::of(fetch);
    std::vector<Value> place = {access.mask};
    for (const ir::Access::Axis& axis : access.axes) place.push_back(axis.index);
    Value alike = out.constant(true, bool_);
    for (const Value value : place) {
      for (int rank = 1; varying_.contains(value) && rank < cluster_; ++rank)
        alike =
            out.apply(Opcode::bit_and, {alike, out.apply(Opcode::equal, {members[0][value], members[rank][value]})});
    }
    ir::Op multicast = Cloner(kernel_).clone(fetch);
    multicast.code = Opcode::multicast;
    const ir::Location location = fetch.location;
    out.keep({.code = Opcode::if_,
              .operands = {alike},
              .regions = {{.ops = {std::move(multicast)}}, {.ops = {std::move(fetch)}}},
              .location = location});
  }

  /// The blocks beyond the grid, which fill its last cluster, do what its last block does, but to no effect.
  void disarm_fillers() {
    const ir::Type index{kernel_.index_dtype, {}};
    rewrite(kernel_, kernel_.body, [&](Rewriter& out, ir::Op& op) {
      const auto compare_with_last = [&](Opcode code) {
        return out.apply(code, {out.make(Opcode::block_id, index, {}, {0}), last_block(out)});
      };
      if (is_block_along_x(op) && !launched_.contains(op.result())) {
        op.operands = {out.make(Opcode::block_id, index, {}, {0}), last_block(out)};
        op.code = Opcode::minimum;
        op.attributes.clear();
      } else if (op.code == Opcode::store || op.code == Opcode::atomic) {
        ir::Access access = ir::Access::of(op);
        access.mask = out.apply(Opcode::bit_and, {compare_with_last(Opcode::less_equal), access.mask});
        access.write_to(op);
      } else if (op.code == Opcode::check) {
        const Value fills = out.apply(Opcode::bit_not, {compare_with_last(Opcode::less_equal)});
        op.operands[0] = out.apply(Opcode::bit_or, {fills, op.operands[0]});
      }
      out.keep(std::move(op));
    });
  }

  ir::Kernel& kernel_;
  Rings& rings_;
  int cluster_;
  std::set<Value> varying_;   // The producer's values that follow from `block_id(0)`.
  std::set<Value> launched_;  // The block ids that may lie beyond the grid.
};

}  // namespace

void multicast_loads(ir::Kernel& kernel, const Target& target, Rings& rings, Remarks& remarks) {
  const int cluster = std::min(kernel.hints.cluster, target.cluster_blocks);
  if (cluster > 1) Multicaster(kernel, rings, cluster).run(remarks);
}

}  // namespace tegula::codegen
