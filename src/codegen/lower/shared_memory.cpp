#include "codegen/lower/shared_memory.h"

#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/ring.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr std::int64_t vector_bytes = 16;
constexpr std::int64_t bank_row_bytes = 128;   // All the banks, once.
constexpr std::int64_t swizzle_period = 1024;  // The hardware counts it from address 0.

/// Memory has no bools, and a byte is no less trouble than a word.
Dtype stored_dtype(Dtype dtype) { return dtype == bool_ ? uint32 : dtype; }

bool overlaps(const std::vector<Allocation>& list, const Allocation& other) {
  return std::ranges::any_of(list, [&](const Allocation& one) {
    return one.space == other.space && one.begin < other.end && other.begin < one.end;
  });
}

int run_bytes(const Embedding& run, Dtype dtype) { return itemsize(dtype) << run.places.size(); }

/// Swaps vectors so that the neighbouring threads of `layout` use different banks. Bits that already swap them stay.
void spread_over_banks(Arrangement& arrangement, const Layout& layout) {
  std::vector<int> lanes(layout.threads.begin(),
                         layout.threads.begin() + std::min<std::ptrdiff_t>(std::ssize(layout.threads), 5));
  std::erase(lanes, no_bit);
  std::vector<std::int64_t> unused = {64, 32, 16};
  for (const int bit : lanes) std::erase(unused, arrangement.steps[bit] % bank_row_bytes);
  for (const int bit : lanes) {
    if (arrangement.steps[bit] % bank_row_bytes != 0 || unused.empty()) continue;
    arrangement.steps[bit] ^= unused.back();
    unused.pop_back();
  }
}

/// Runs `move`, which goes through memory, on the dtype that memory has.
Fragment through_memory(Emitter& out, Fragment fragment, const std::function<Fragment(const Fragment&, Dtype)>& move) {
  const Dtype dtype = out.dtype(fragment.regs[0]);
  const Dtype stored = stored_dtype(dtype);
  for (Reg& reg : fragment.regs) reg = compute_element(out, Opcode::cast, dtype, stored, {reg});
  fragment = move(fragment, stored);
  for (Reg& reg : fragment.regs) reg = compute_element(out, Opcode::cast, stored, dtype, {reg});
  return fragment;
}

}  // namespace

Fragment Fragment::piece(const Embedding& part, std::int64_t rest) const {
  Fragment result{layout.to_inner(part)};
  for (int i = 0; i < result.layout.register_count(); ++i)
    result.regs.push_back(at(part.to_outer(result.layout.element(i)) | rest));
  return result;
}

Reg is_owner(Emitter& out, const Layout& layout) {
  return owns_piece(out, layout, Embedding::identity(layout.bits), 0);
}

Reg owns_piece(Emitter& out, const Layout& layout, const Embedding& part, std::int64_t rest) {
  const Layout inner = layout.to_inner(part);
  std::int64_t mask = 0;
  std::int64_t wanted = 0;
  for (std::size_t i = 0; i < layout.threads.size(); ++i) {
    if (inner.threads[i] == no_bit) mask |= std::int64_t{1} << i;
    if (layout.threads[i] != no_bit) wanted |= (rest >> layout.threads[i] & 1) << i;
  }
  return out.compute(Opcode::equal, out.compute(Opcode::bit_and, out.thread_index(), mask), wanted);
}

Fragment trade_pairs(Emitter& out, const Fragment& from, Dtype dtype, int pair_bit, int lane, int bit) {
  Fragment to = from;
  to.layout.threads[lane] = bit;
  const std::int64_t second = std::int64_t{1} << pair_bit;
  const std::int64_t given = std::int64_t{1} << bit;
  const std::int64_t gained = std::int64_t{1} << from.layout.threads[lane];
  const auto get = [&](std::int64_t first) {
    return to_words(out, Regs{from.at(first), from.at(first | second)}, dtype)[0];
  };
  const auto put = [&](std::int64_t first, Reg word) {
    const Regs pair = from_words(out, {&word, 1}, dtype, 2);
    to.regs[to.layout.register_of(first)] = pair[0];
    to.regs[to.layout.register_of(first | second)] = pair[1];
  };
  const Reg upper = out.compute(Opcode::not_equal, out.compute(Opcode::bit_and, out.thread_index(), 1 << lane), 0);
  for (int index = 0; index < from.layout.register_count(); ++index) {
    const std::int64_t first = from.layout.element(index);
    if ((first & (second | given)) != 0) continue;
    const Reg low = get(first), high = get(first | given);
    const Reg got = out.effect({Kind::shuffle, {out.select(upper, low, high)}, {}, 1 << lane}, 1)[0];
    put(first, out.select(upper, got, low));
    put(first | gained, out.select(upper, high, got));
  }
  return to;
}

Arrangement Arrangement::row_major(Dtype dtype, int bits) {
  Arrangement arrangement{dtype};
  for (int bit = 0; bit < bits; ++bit) arrangement.steps.push_back(std::int64_t{itemsize(dtype)} << bit);
  return arrangement;
}

Arrangement Arrangement::for_reader(Dtype dtype, const Layout& reader) {
  Arrangement arrangement = row_major(dtype, reader.bits);
  spread_over_banks(arrangement, reader);
  return arrangement;
}

std::int64_t Arrangement::panel_columns(const ir::Type& matrix) {
  if (is_plain_row(matrix)) return matrix.shape.back();
  return std::min(matrix.shape.back(), bank_row_bytes / itemsize(matrix.dtype));
}

Arrangement Arrangement::panels(const ir::Type& matrix) {
  Arrangement arrangement = row_major(matrix.dtype, index_bits(matrix.shape));
  if (is_plain_row(matrix)) return arrangement;
  const int row_bits = exact_log2(matrix.shape[0]);
  const auto beyond_panel = arrangement.steps.begin() + exact_log2(panel_columns(matrix));
  std::rotate(beyond_panel, beyond_panel + row_bits, arrangement.steps.end());
  const std::int64_t vectors_in_row = ceil_div(panel_columns(matrix) * itemsize(matrix.dtype), vector_bytes);
  for (std::int64_t& step : arrangement.steps) step ^= step / bank_row_bytes % vectors_in_row * vector_bytes;
  return arrangement;
}

Arrangement Arrangement::padded_rows(const ir::Type& matrix) {
  Arrangement arrangement = row_major(matrix.dtype, index_bits(matrix.shape));
  const std::int64_t row_bytes = matrix.shape[1] * itemsize(matrix.dtype);
  if (row_bytes > vector_bytes) arrangement.padded_row_bytes = row_bytes;
  return arrangement;
}

std::int64_t Arrangement::with_padding(std::int64_t offset) const {
  return padded_row_bytes == 0 ? offset : offset + offset / padded_row_bytes * vector_bytes;
}

std::int64_t Arrangement::offset(std::int64_t element) const {
  std::int64_t result = 0;
  for (std::size_t bit = 0; bit < steps.size(); ++bit) result ^= (element >> bit & 1) * steps[bit];
  return result;
}

Embedding Arrangement::run(const Layout& layout) const {
  Embedding run{.outer_bits = layout.bits};
  for (std::int64_t step = itemsize(dtype); step < vector_bytes; step *= 2) {
    const int bit = static_cast<int>(std::ranges::find(steps, step) - steps.begin());
    if (bit == layout.bits || !layout.in_registers(bit)) break;
    run.places.push_back(bit);
  }
  return run;
}

SharedTile SharedTile::without(const AxisBits& axis, int bits) const {
  SharedTile rest = *this;
  std::vector<std::int64_t>& steps = rest.arrangement.steps;
  steps.insert(steps.erase(steps.begin() + axis.first, steps.begin() + axis.first + axis.count), bits, 0);
  return rest;
}

Allocation SharedMemory::allocate(std::int64_t bytes, SharedSpace space) {
  const std::int64_t alignment =
      std::clamp(floor_pow2(bytes), vector_bytes, target_.async_copy ? swizzle_period : bank_row_bytes);
  Allocation found{space, 0, round_up(bytes, vector_bytes)};
  std::ranges::sort(taken_, {}, &Allocation::begin);
  for (const Allocation& other : taken_) {
    if (!overlaps({other}, found)) continue;
    const std::int64_t begin = round_up(other.end, alignment);
    found = {space, begin, begin + found.end - found.begin};
  }
  peaks_[space] = std::max(peaks_[space], found.end);
  return taken_.emplace_back(found);
}

Allocation SharedMemory::reserve(std::int64_t bytes) {
  const std::int64_t begin = round_up(peaks_[vectors], swizzle_period);
  peaks_[vectors] = begin + bytes;
  return taken_.emplace_back(Allocation{vectors, begin, begin + bytes});
}

bool SharedMemory::can_reserve(std::int64_t bytes) const {
  return round_up(peaks_[vectors], swizzle_period) + bytes <= target_.local_bytes;
}

std::int64_t SharedMemory::room() const {
  std::int64_t used = 0;
  for (const Allocation& other : taken_) used += other.end - other.begin;
  return target_.local_bytes - used;
}

SharedSpace SharedMemory::space_for(const Arrangement& arrangement, const Layout& writer) const {
  return target_.typed_shared_memory && run_bytes(arrangement.run(writer), arrangement.dtype) < vector_bytes ? words
                                                                                                             : vectors;
}

std::pair<Reg, std::int64_t> SharedMemory::address(const SharedTile& tile, const Layout& layout, std::int64_t element) {
  std::vector<std::int64_t> weights;
  std::int64_t varying = tile.shift_bits;
  for (const int bit : layout.threads) varying |= weights.emplace_back(bit == no_bit ? 0 : tile.arrangement.steps[bit]);
  // Where the thread's own part has no bits, an exclusive or is an addition, which instructions do for free.
  const std::int64_t offset = tile.arrangement.offset(element);
  Reg own = out_.compute(Opcode::bit_xor, out_.scatter_bits(out_.thread_index(), weights), offset & varying);
  if (tile.shift_bits != 0) own = out_.compute(Opcode::bit_xor, {own, tile.shift});
  if (const std::int64_t row_bytes = tile.arrangement.padded_row_bytes; row_bytes != 0) {
    const Reg row = out_.compute(Opcode::shift_right, own, exact_log2(row_bytes));
    own = out_.add(own, out_.compute(Opcode::multiply, row, vector_bytes));
  }
  return {out_.add(tile.slot, own), tile.allocation.begin + tile.arrangement.with_padding(offset & ~varying)};
}

Reg SharedMemory::pointer(const SharedTile& tile, const Layout& layout, std::int64_t element) {
  const auto [own, constant] = address(tile, layout, element);
  return pointer(own, constant);
}

Reg SharedMemory::pointer(Reg address, std::int64_t constant) {
  return out_.compute(Opcode::add, out_.add(out_.value({Kind::shared_address}, int32), address), constant);
}

SharedTile SharedMemory::put(const Fragment& fragment, const Arrangement& arrangement, std::optional<Reg> owner) {
  SharedTile tile{arrangement, allocate(arrangement.bytes(), space_for(arrangement, fragment.layout)),
                  out_.constant(0)};
  before_write(tile.allocation);
  put_in(tile, fragment, owner);
  return tile;
}

void SharedMemory::put_in(const SharedTile& tile, const Fragment& fragment, std::optional<Reg> owner) {
  out_.if_(owner ? *owner : is_owner(out_, fragment.layout), [&] { write(tile, fragment); });
  writes_.push_back(tile.allocation);
}

void SharedMemory::write(const SharedTile& tile, const Fragment& fragment) {
  const Layout& layout = fragment.layout;
  const Embedding run = tile.arrangement.run(layout);
  for (int index = 0; index < layout.register_count(); ++index) {
    const std::int64_t first = layout.element(index);
    if (run.to_inner(first) != 0) continue;
    Regs elements;
    for (int i = 0; i < 1 << run.places.size(); ++i) elements.push_back(fragment.at(first | run.to_outer(i)));
    const auto [own, constant] = address(tile, layout, first);
    Regs arguments = to_words(out_, elements, tile.arrangement.dtype);
    arguments.insert(arguments.begin(), own);
    out_.effect({.kind = Kind::store_shared,
                 .arguments = arguments,
                 .immediate = constant,
                 .bytes = run_bytes(run, tile.arrangement.dtype),
                 .space = tile.allocation.space});
  }
}

SharedMemory::Reader::Reader(SharedMemory& memory, SharedTile tile, Layout layout)
    : memory_(memory),
      tile_(std::move(tile)),
      layout_(std::move(layout)),
      run_(tile_.arrangement.run(layout_)),
      regs_(layout_.register_count()) {}

Reg SharedMemory::Reader::at(std::int64_t element) {
  const int index = layout_.register_of(element);
  if (regs_[index] != Reg{}) return regs_[index];
  const Dtype dtype = tile_.arrangement.dtype;
  const std::int64_t first = layout_.element(index) ^ run_.to_outer(run_.to_inner(element));
  const auto [own, constant] = memory_.address(tile_, layout_, first);
  const int bytes = run_bytes(run_, dtype);
  const Regs loaded = memory_.out_.effect({.kind = Kind::load_shared,
                                           .arguments = {own},
                                           .immediate = constant,
                                           .bytes = bytes,
                                           .space = tile_.allocation.space},
                                          std::max(bytes / 4, 1));
  const Regs elements = from_words(memory_.out_, loaded, dtype, bytes / itemsize(dtype));
  for (int i = 0; i < std::ssize(elements); ++i) regs_[layout_.register_of(first | run_.to_outer(i))] = elements[i];
  return regs_[index];
}

Fragment SharedMemory::convert(const Fragment& from, const Layout& to) {
  if (from.layout == to) return from;
  return through_memory(out_, from, [&](const Fragment& source, Dtype dtype) {
    Arrangement arrangement = Arrangement::for_reader(dtype, to);
    spread_over_banks(arrangement, source.layout);
    Fragment result{to, Regs(to.register_count())};
    int split = to.bits - 1;
    while (split >= 0 && !(to.in_registers(split) && source.layout.in_registers(split))) --split;

    // Typed memory cannot lend one space to the other, so most of the room is left alone.
    if (split < 0 || arrangement.bytes() <= std::min<std::int64_t>(room() / 4, 32768)) {
      const SharedTile tile = put(source, arrangement);
      before_read({tile.allocation});
      Reader reader(*this, tile, to);
      for (int index = 0; index < to.register_count(); ++index) result.regs[index] = reader.at(to.element(index));
      release(tile.allocation);
      return result;
    }
    const Embedding part = Embedding::without_bit(split, to.bits);
    for (const std::int64_t side : {std::int64_t{0}, std::int64_t{1} << split}) {
      const Fragment half = convert(source.piece(part, side), to.to_inner(part));
      for (int i = 0; i < half.layout.register_count(); ++i) {
        result.regs[to.register_of(part.to_outer(half.layout.element(i)) | side)] = half.regs[i];
      }
    }
    return result;
  });
}

void SharedMemory::before_read(const std::vector<Allocation>& allocations) {
  if (std::ranges::any_of(allocations, [&](const Allocation& one) { return overlaps(writes_, one); })) barrier();
  reads_.insert(reads_.end(), allocations.begin(), allocations.end());
}

void SharedMemory::before_write(const Allocation& allocation) {
  if (overlaps(reads_, allocation) || overlaps(writes_, allocation)) barrier();
}

void SharedMemory::cross_edge() {
  if (!writes_.empty()) barrier();
  reads_ = {{vectors, 0, INT64_MAX}, {words, 0, INT64_MAX}};
}

void SharedMemory::barrier(bool orders_global) {
  out_.effect({.kind = Kind::barrier, .immediate = orders_global ? 1 : 0});
  reads_.clear();
  writes_.clear();
}

void SharedMemory::publish() {
  if (asynchronous_readers_) out_.command(Kind::async_fence);
}

}  // namespace tegula::codegen
