// Turns the tile IR, once its passes have run, into the program of one thread.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "codegen/lower/assign_layouts.h"
#include "codegen/lower/bulk_copy.h"
#include "codegen/lower/products.h"
#include "codegen/lower/shared_memory.h"
#include "codegen/ring.h"

namespace tegula::codegen {

class Lowering {
 public:
  Lowering(const ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, const Target& target);

  Program run();
  /// After `run`: where the program first took more shared memory than the target has.
  std::optional<ir::Location> overflow() const { return overflow_; }

 private:
  // lowering.cpp: the block as a whole, and values.
  void lower_prologue(const ir::Op& op);
  void open_rings();
  void compute();
  /// Of the blocks that are launched, which along x fill whole clusters.
  Reg launched_extent(int axis);
  void for_each_block(const std::function<void()>& body);
  void lower(const ir::Region& region);
  void lower(const ir::Op& op);
  Reg lower_source(const ir::Op& op);
  void check_registers(const ir::Op& op) const;

  const ir::Type& type(ir::Value value) const { return kernel_.type(value); }
  /// Views and free tiles are worked out when asked for, in the layout asked for. So are all the producer's.
  bool is_lazy(const ir::Op& op) const;
  Fragment get(ir::Value value, const Layout& layout);
  Fragment get(ir::Value value) { return get(value, layouts_[value.id]); }
  /// For an operand that may be a scalar in place of a tile.
  Regs get_each(ir::Value value, const Layout& layout);
  Reg scalar(ir::Value value) { return get(value).regs[0]; }
  void set(ir::Value value, Fragment fragment) { scopes_.back()[value].push_back(std::move(fragment)); }
  Fragment evaluate(const ir::Op& op, const Layout& layout);
  /// The position along `axis` of this thread's first element.
  Reg thread_position(const Layout& layout, const AxisBits& axis);

  // control.cpp
  /// The variables that hold a value from one turn of a loop to the next, or out of a branch.
  struct Carrier {
    ir::Value result;
    Regs variables;
    std::optional<SharedTile> fetched;
    bool taken = false;  ///< From the producer, so it travels with the barrier that releases it.
  };
  Regs carried_regs(const Carrier& carrier, ir::Value value);
  std::vector<Carrier> open_carriers(const ir::Op& op, std::span<const ir::Value> initial);
  void read_carriers(const std::vector<Carrier>& carriers, std::span<const ir::Value> values);
  void assign_carriers(const std::vector<Carrier>& carriers, std::span<const ir::Value> values);
  /// Runs `body` for a region of `owner`, and forgets afterwards what it computed.
  void in_scope(const ir::Op& owner, const std::function<void()>& body);
  void cross_edge();
  Reg uniform(ir::Value value);
  /// Runs `body` for each value of the counter.
  void count(const ir::Op& loop, const std::function<void()>& body);
  void convert_invariants(const ir::Region& body);
  void await_last_fetches(const std::vector<Carrier>& carriers);
  void lower_for(const ir::Op& op);
  void lower_while(const ir::Op& op);
  void lower_if(const ir::Op& op);

  // memory.cpp
  /// Neighbouring elements that one instruction moves.
  struct Transfer {
    std::vector<int> registers;
    Reg offset, guard;
    std::int64_t immediate = 0;
  };
  /// They have no guards if the caller knows the tile to be `inside`.
  std::vector<Transfer> plan_transfers(const ir::Access& access, const ir::Type& tile, const Layout& layout,
                                       bool inside = false);
  /// Whether every element of an access whose operands are scalars passes its guard.
  Reg lies_inside(const ir::Access& access, const ir::Type& tile);
  Regs load_words(const ir::Access& access, Dtype dtype, const Transfer& transfer);
  bool takes_two_paths(const ir::Op& load, const Layout& layout) const;
  /// One is for a tile that `lies_inside`, and the other for the rest.
  Fragment load_by_two_paths(const ir::Op& op, const Layout& layout);
  Reg address_of(const Transfer& transfer, const ir::Access& access, Dtype dtype);
  Reg is_below(Reg position, Reg size);
  void note_accesses(const ir::Op& op);
  void order_all_accesses();
  void order_access(const ir::Op& op);
  Fragment load(const ir::Op& op, const Layout& layout);
  void lower_prefetch(const ir::Op& op);
  void lower_store(const ir::Op& op);
  Fragment lengthen_runs(const ir::Access& access, Fragment data);
  void store_by_threads(const ir::Op& op, const Fragment& data);
  bool suits_bulk_store(const ir::Op& op, const Layout& layout) const;
  /// Adds the tensor map for copies of `box`, and gives its number and the coordinates of the access in it.
  std::pair<int, Regs> map_view(const ir::Access& access, const ir::Type& box);
  /// Whether the access passes what TMA cannot test: its mask, empty axes and axes of stride 0.
  Reg reaches_view(const ir::Access& access);
  void lower_check(const ir::Op& op);

  // atomic.cpp
  void lower_atomic(const ir::Op& op);
  /// One in which each thread has at least `fewest` neighbours, and at best no more than `most`.
  Layout atomic_layout(const ir::Op& op, std::int64_t fewest, std::int64_t most) const;
  Fragment atomic_by_threads(const ir::Op& op);
  /// Gives the threads that hold copies what their owner has.
  Fragment share_with_copies(const Fragment& owned);
  bool suits_bulk_add(const ir::Op& op) const;
  void add_in_bulk(const ir::Op& op);

  // gather.cpp. `ops` are a gather and the rest of its region.
  std::vector<const ir::Op*> gathers_together(std::span<const ir::Op> ops) const;
  void lower_gathers(std::span<const ir::Op> ops);
  /// Puts in shared memory, once and for good, the small tables of constants that loops gather from.
  void put_constant_tables();
  void lower_with_operands(ir::Value value);
  SharedTile put_table(const Fragment& table);

  // Each in a file of its own.
  void lower_reduce(const ir::Op& op);
  /// Nothing unless a matrix unit can make the sums of this `reduce`.
  std::optional<Fragment> reduce_by_matrix_unit(const ir::Op& op);
  void lower_scan(const ir::Op& op);
  void lower_argsort(const ir::Op& op);
  void lower_scatter(const ir::Op& op);

  // dot.cpp: products, and the shared tiles that feed them.
  std::optional<SharedTile> find_shared(ir::Value value) const;
  /// Gives the tiles that a loop's `body` stages places of their own, if that spares barriers. They are released after.
  std::vector<Allocation> place_stages(const ir::Region& body);
  void lower_stage(const ir::Op& op);
  void lower_unstage(const ir::Op& op);
  /// Of a ring that the block's own threads fill.
  SharedTile next_slot(const std::string& ring);
  Arrangement arrangement_of(ir::Value staged) const;
  void lower_fetch(const ir::Op& op);
  void start_copies(const ir::Op& fetch, const SharedTile& tile, const Layout& layout);
  void lower_await(const ir::Op& op);
  void lower_no_slot(const ir::Op& op);
  /// With those of its operands that are in shared memory, and no accumulator yet.
  Product describe_product(const ir::Op& dot) const;
  void lower_dot(const ir::Op& op);
  void lower_accumulator(const ir::Op& op);
  void lower_start_dot(const ir::Op& op);
  void lower_await_dots(const ir::Op& op);
  void lower_turn(const ir::Op& op);
  void drop_blocked_turns();

  // producer.cpp
  void split_roles(const ir::Region& produced);
  bool producer_gathers() const;
  /// Whether this is the producer's thread that drives TMA for `ring`.
  Reg drives(const std::string& ring);
  Layout gather_layout(const ir::Op& fetch) const;
  /// Works out, before `loop`, the parts of the gathers' indices that it does not change.
  void hoist_indices(const ir::Op& loop);
  void start_bulk_copy(const ir::Op& fetch);
  void start_gather(const ir::Op& fetch);

  const ir::Kernel& kernel_;
  const ThreadBlock& block_;
  const Rings& rings_;
  const Target& target_;
  Facts facts_;
  std::vector<Layout> layouts_;
  Program program_;
  Emitter out_;
  SharedMemory memory_;

  std::optional<ir::Location> overflow_;
  Reg block_index_;  // The index of the block in the grid.
  Reg warpgroup_;    // This thread's, where warpgroups multiply.
  std::vector<std::map<ir::Value, std::vector<Fragment>>> scopes_;
  std::map<ir::Value, SharedTile> shared_, constant_tables_;
  std::set<ir::Value> placed_;                    // By `place_stages`.
  std::map<ir::Value, Regs> accumulators_;        // Their variables.
  std::set<int> buffers_read_, buffers_written_;  // Writable ones, since the last barrier that orders them.

  std::map<std::string, SharedTile> ring_tiles_;  // Without their slots.
  std::map<std::string, Reg> next_slots_;         // Of the rings that threads fill.
  std::map<std::string, BulkRing> bulk_rings_;
  std::map<ir::Value, Reg> slots_taken_;  // The barrier to give each awaited tile's slot back to.
  BulkStore::Buffers store_buffers_;
  bool producing_ = false;
  bool awaited_ = false;  // No fetch has been started since the last wait.
};

}  // namespace tegula::codegen
