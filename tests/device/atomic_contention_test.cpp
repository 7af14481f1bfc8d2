// Many blocks on few addresses, and blocks that wait for each other.
#include <algorithm>

#include "device/atomic_harness.h"
#include "device/hand_off.h"

namespace tegula::lang::test {
namespace {

constexpr int per_block = 256;
constexpr std::array address_counts{1, 7, 4096};

int update_count(const Kernel& test) { return test.is_interpreted() ? 1 << 12 : 1 << 20; }

const Formula zero = [](At) { return 0; };

Tile update_number() {
  hint({.threads = 128});
  return block_id(0) * per_block + iota({per_block});
}

/// Update `i` goes to address `i % addresses`, as its `i / addresses`th.
Elements contended(const View& view) { return {view, {update_number() % view.shape(0)}}; }

int updates_at(int address, int addresses, int updates) { return (updates - address + addresses - 1) / addresses; }

/// Whole numbers without a pattern, which `dtype` holds exactly.
template <class Number>
Number scrambled(const Number& turn, Dtype dtype) {
  const int range = is_half(dtype) ? 256 : 1 << 20;
  return (turn * 1237 & (range - 1)) - (is_unsigned_integer(dtype) ? 0 : range / 2);
}

TEST_P(Kernel, AtomicSumsAndExtremesAreExactUnderContention) {
  const int updates = update_count(*this);
  for (const Dtype dtype : atomic_dtypes(*this)) {
    for (const int addresses : address_counts) {
      SCOPED_TRACE(str(dtype, " on ", addresses));
      const Array sums = array(dtype, {addresses}, zero), largest = array(dtype, {addresses}, zero);
      const Array smallest = blank(dtype, {addresses});
      run({updates / per_block}, [&] {
        const Tile value = scrambled<Tile>(update_number() / output(sums).shape(0), dtype);
        atomic_add(contended(output(sums)), 1);
        atomic_max(contended(output(largest)), value);
        atomic_min(contended(output(smallest)), value);
      });
      // Halves round at each addition, so they count no further than this.
      const int ceiling = dtype == float16 ? 2048 : dtype == bfloat16 ? 256 : updates;
      expect(sums, [&](At at) { return std::min(updates_at(at.i, addresses, updates), ceiling); });
      // Addresses differ only in how many updates they get.
      std::vector<std::pair<int, int>> extremes{{0, untouched}};
      for (int turn = 0; turn < updates_at(0, addresses, updates); ++turn) {
        const auto [high, low] = extremes.back();
        const int value = scrambled(turn, dtype);
        extremes.emplace_back(value > high ? value : high, value < low ? value : low);
      }
      expect(largest, [&](At at) { return extremes[updates_at(at.i, addresses, updates)].first; });
      expect(smallest, [&](At at) { return extremes[updates_at(at.i, addresses, updates)].second; });
      if (is_interpreted()) break;
    }
  }
}

TEST_P(Kernel, AtomicTicketsArePermutationsUnderContention) {
  const int updates = update_count(*this);
  for (const Dtype dtype : atomic_dtypes(*this, {int32, uint64, float32, float64})) {
    for (const int addresses : address_counts) {
      SCOPED_TRACE(str(dtype, " on ", addresses));
      const Array counters = array(dtype, {addresses}, zero), drawn = array(uint32, {updates / 32}, zero);
      run({updates / per_block}, [&] {
        const Tile ticket = atomic_add(contended(output(counters)), 1, {.return_prev = true}).value_or(0);
        // There are as many bits as tickets, so all are set only if no ticket comes twice.
        const Tile count = output(counters).shape(0);
        const Tile bit = astype(ticket, int32) * count + update_number() % count;
        atomic_or({output(drawn), {bit >> 5}}, 1 << (bit & 31));
      });
      expect(counters, [&](At at) { return updates_at(at.i, addresses, updates); });
      expect(drawn, [](At) { return UINT32_MAX; });
      if (is_interpreted()) break;
    }
  }
}

TEST_P(Kernel, AtomicSwapsLoseNothingUnderContention) {
  const int updates = update_count(*this);
  for (const Dtype dtype : atomic_dtypes(*this, {uint32, int64, float16})) {
    for (const int addresses : address_counts) {
      SCOPED_TRACE(str(dtype, " on ", addresses));
      const Array slots = array(dtype, {addresses}, zero), balance = array(int32, {addresses}, zero);
      const Array locks = array(dtype, {addresses}, zero), winners = array(int32, {addresses}, zero);
      run({updates / per_block}, [&] {
        // What was put in and not taken out is what is left.
        const Tile value = update_number() % 199 + 1;
        const Tile taken = astype(atomic_exchange(contended(output(slots)), value), int32);
        atomic_add(contended(output(balance)), value - taken);
        atomic_add(contended(output(winners)), 1, {.mask = atomic_cas(contended(output(locks)), 0, value) == 0});
      });
      expect(balance, [&](At at) { return slots(at.i); });
      expect(winners, [](At) { return 1; });
      if (is_interpreted()) break;
    }
  }
}

TEST_P(Kernel, AtomicBitsAreExactUnderContention) {
  const int updates = update_count(*this);
  for (const Dtype dtype : atomic_dtypes(*this, {int32, uint64})) {
    for (const int addresses : address_counts) {
      SCOPED_TRACE(str(dtype, " on ", addresses));
      const Array cleared = array(dtype, {addresses}, [](At) { return 0xffffff; });
      const Array flipped = array(dtype, {addresses}, zero);
      run({updates / per_block}, [&] {
        const Tile turn = update_number() / output(cleared).shape(0);
        // One update alone clears each of the low 16 bits.
        atomic_and(contended(output(cleared)), where(turn < 256 && turn % 16 == 0, ~(1 << turn / 16), -1));
        atomic_xor(contended(output(flipped)), turn * 1237);
      });
      std::vector<int> parities{0};
      for (int turn = 0; turn < updates_at(0, addresses, updates); ++turn)
        parities.push_back(parities.back() ^ turn * 1237);
      expect(cleared, [](At) { return 0xff0000; });
      expect(flipped, [&](At at) { return parities[updates_at(at.i, addresses, updates)]; });
      if (is_interpreted()) break;
    }
  }
}

TEST_P(Kernel, AtomicVectorsAreExactUnderContention) {
  const int updates = update_count(*this);
  for (const int addresses : address_counts) {
    SCOPED_TRACE(addresses);
    const Array pairs = array(float16, {addresses, 2}, zero), fours = array(float32, {addresses, 4}, zero);
    const Array bulk = array(float32, {addresses, 4}, zero);
    run({updates / per_block}, [&] {
      const Tile rows = update_number() % output(pairs).shape(0);
      atomic_addx2({output(pairs), {rows, 0}, {per_block, 2}}, iota({2}) + 1);
      atomic_addx4({output(fours), {rows, 0}, {per_block, 4}}, iota({4}));
      atomic_add({output(bulk), {rows, 0}, {per_block, 4}}, iota({4}), {.use_tma = true});
    });
    expect(pairs, [&](At at) { return std::min(updates_at(at.i, addresses, updates), 2048) * (at.j + 1); });
    for (const Array& got : {fours, bulk})
      expect(got, [&](At at) { return updates_at(at.i, addresses, updates) * at.j; });
    if (is_interpreted()) break;
  }
}

TEST_P(Kernel, AtomicOrdersPassMessagesFromBlockToBlock) {
  using enum MemoryOrder;
  for (const auto& [sending, receiving] : {std::pair(release, acquire), {seq_cst, seq_cst}, {release, consume}}) {
    // WebGPU keeps these orders only for a block that is alone.
    const bool in_earnest = std::string_view(GetParam().device) == "cuda" && receiving == acquire;
    const int blocks = is_webgpu(*this) ? 1 : is_interpreted() ? 1 << 6 : in_earnest ? 1 << 20 : 1 << 13;
    const Array letter = array(int32, {letter_words}, zero), flags = array(int32, {4099}, zero);
    const Array stale = array(int32, {}, zero);
    run({blocks}, [&] { hand_off(output(letter), output(flags), output(stale), block_id(0), sending, receiving); });
    expect(stale, zero);
    expect(letter, [&](At) { return blocks; });
  }
}

TEST_P(Kernel, AtomicLocksExcludeOtherBlocks) {
  const int blocks = is_webgpu(*this) ? 1 : is_interpreted() ? 50 : 2000;
  const Array lock = array(uint32, {}, zero), totals = array(int32, {100}, zero);
  run({blocks}, [&] {
    while_([&] { return atomic_cas(output(lock), 0, 1, {.memory_order = MemoryOrder::acquire}) != 0; }, {});
    store(output(totals), {0}, load(output(totals), {0}, {100}) + iota({100}));
    atomic_exchange(output(lock), 0, {.memory_order = MemoryOrder::release});
  });
  expect(totals, [&](At at) { return blocks * at.i; });
}

}  // namespace
}  // namespace tegula::lang::test
