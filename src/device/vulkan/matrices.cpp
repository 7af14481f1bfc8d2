#include "device/vulkan/matrices.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "core/bits.h"
#include "core/extent.h"
#include "lang/trace.h"

namespace tegula::backend::vulkan {
namespace {

using codegen::MatrixProbe;
using Bytes = std::vector<std::byte>;
using Positions = std::vector<std::vector<std::array<int, 2>>>;

/// The probe counts rows and columns in six bits.
constexpr std::uint32_t longest_side = 64;
/// Opaque matrices take shared memory for each subgroup, so their blocks are no larger.
constexpr int most_opaque_threads = 256;

std::optional<Dtype> dtype_of(VkComponentTypeKHR type, const Features& features) {
  switch (type) {
    case VK_COMPONENT_TYPE_FLOAT16_KHR: return float16;
    case VK_COMPONENT_TYPE_BFLOAT16_KHR: return features.bfloat16_matrices ? std::optional(bfloat16) : std::nullopt;
    case VK_COMPONENT_TYPE_SINT8_KHR: return int8;
    case VK_COMPONENT_TYPE_UINT8_KHR: return uint8;
    default: return std::nullopt;
  }
}

/// The largest shape of each pair of dtypes that accumulates in 32 bits, without its layouts.
std::vector<MatrixInstruction> offered_instructions(const Context& context, const Target& target) {
  const VkCooperativeMatrixPropertiesKHR blank{.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  auto offers = enumerate(blank, vk().GetPhysicalDeviceCooperativeMatrixPropertiesKHR, context.adapter().handle);
  std::ranges::stable_sort(offers, std::greater(), [](const auto& one) { return one.MSize * one.NSize * one.KSize; });
  std::vector<MatrixInstruction> found;
  for (const VkCooperativeMatrixPropertiesKHR& offer : offers) {
    const auto left = dtype_of(offer.AType, context.features()), right = dtype_of(offer.BType, context.features());
    if (!left || !right || offer.scope != VK_SCOPE_SUBGROUP_KHR || offer.saturatingAccumulation) continue;
    const VkComponentTypeKHR wide = is_integer(*left) ? VK_COMPONENT_TYPE_SINT32_KHR : VK_COMPONENT_TYPE_FLOAT32_KHR;
    const auto suits = [](std::uint32_t side) {
      return std::has_single_bit(side) && side >= 8 && side <= longest_side;
    };
    const auto is_same = [&](const MatrixInstruction& other) { return other.left == *left && other.right == *right; };
    if (offer.CType != wide || offer.ResultType != wide || !suits(offer.MSize) || !suits(offer.NSize) ||
        !suits(offer.KSize) || std::ranges::any_of(found, is_same)) {
      continue;
    }
    // Vulkan tells no rates. Matrix units are from two to ten times as fast as multiply-adds.
    found.push_back({.m = static_cast<int>(offer.MSize),
                     .n = static_cast<int>(offer.NSize),
                     .k = static_cast<int>(offer.KSize),
                     .left = *left,
                     .right = *right,
                     .accumulator = is_integer(*left) ? int32 : float32,
                     .needs_k_contiguous = itemsize(*left) == 1,  // Hardware transposes only 16 bits at a time.
                     .flops = 12 * target.rates.flops / itemsize(*left)});
  }
  return found;
}

/// One of an instruction's three matrices.
struct Matrix {
  Dtype dtype;
  int rows, columns;
  FragmentLayout* layout;

  /// A lane holds whole words of it.
  bool fills_words() const { return layout->element_count() * itemsize(dtype) >= 4; }
};

std::array<Matrix, 3> matrices_of(MatrixInstruction& mma) {
  return {
      {{mma.left, mma.m, mma.k, &mma.a}, {mma.right, mma.k, mma.n, &mma.b}, {mma.accumulator, mma.m, mma.n, &mma.c}}};
}

/// Runs one block on `arrays`, and brings them back.
void run_block(VulkanDevice& device, Launch launch, const std::vector<Bytes*>& arrays) {
  for (const Bytes* array : arrays) {
    const Binding& binding =
        launch.buffers.emplace_back(Binding{.buffer = device.allocate(std::ssize(*array)), .end = std::ssize(*array)});
    device.upload(*binding.buffer, 0, *array);
  }
  device.run({&launch, 1});
  for (std::size_t i = 0; i < arrays.size(); ++i) device.download(*launch.buffers[i].buffer, 0, *arrays[i]);
}

/// Loads matrices whose elements hold their rows, and then their columns, and sees what each lane got.
bool probe_layouts(VulkanDevice& device, MatrixInstruction& mma) {
  const int lanes = device.context().lanes();
  const ir::Kernel signature{.name = "matrix_probe", .buffers = {{.writable = true}, {}}};
  const auto probe = device.load(MatrixProbe::compile(mma, lanes), signature);
  const std::array matrices = matrices_of(mma);
  std::array<Positions, 3> positions;
  for (const int axis : {0, 1}) {
    Bytes reports(matrices.size() * lanes * sizeof(MatrixProbe::Report)),
        tables(matrices.size() * MatrixProbe::matrix_bytes);
    for (std::int64_t start = 0; const Matrix& matrix : matrices) {
      const std::int64_t size = itemsize(matrix.dtype);
      for (int i = 0; i < matrix.rows * matrix.columns; ++i) {
        // The high bit keeps a float from being subnormal.
        const std::uint32_t bits = 1U << (8 * size - 2) | (axis == 0 ? i / matrix.columns : i % matrix.columns);
        std::memcpy(&tables[start + i * size], &bits, size);
      }
      start += MatrixProbe::matrix_bytes;
    }
    run_block(device, {.kernel = probe, .grid = {1}}, {&reports, &tables});
    for (std::size_t i = 0; i < matrices.size() * lanes; ++i) {
      MatrixProbe::Report report;
      std::memcpy(&report, &reports[i * sizeof report], sizeof report);
      if (report.length > report.elements.size()) return false;
      positions[i / lanes].resize(lanes);
      auto& held = positions[i / lanes][i % lanes];
      held.resize(report.length);
      for (std::size_t j = 0; j < held.size(); ++j) held[j][axis] = static_cast<int>(report.elements[j] % longest_side);
    }
  }
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const std::optional<FragmentLayout> layout = layout_of(positions[i], matrices[i].rows, matrices[i].columns);
    if (!layout) return false;
    *matrices[i].layout = *layout;
  }
  // The lowering takes each element of an accumulator to be in one lane.
  return std::ranges::all_of(matrices, &Matrix::fills_words) &&
         std::ranges::count(mma.c.threads, FragmentLayout::copy()) == 0;
}

/// Any layouts serve matrices that pass through shared memory: here a lane has neighbours in row-major order.
bool invent_layouts(MatrixInstruction& mma, int lanes) {
  return std::ranges::all_of(matrices_of(mma), [&](const Matrix& matrix) {
    std::vector<FragmentLayout::Bit> bits;
    bits.reserve(exact_log2(matrix.columns) + exact_log2(matrix.rows));
    for (int bit = 0; bit < exact_log2(matrix.columns); ++bit) bits.push_back(FragmentLayout::column(bit));
    for (int bit = 0; bit < exact_log2(matrix.rows); ++bit) bits.push_back(FragmentLayout::row(bit));
    if (std::ssize(bits) < exact_log2(lanes)) return false;
    const auto first_of_lanes = bits.end() - exact_log2(lanes);
    *matrix.layout = {{first_of_lanes, bits.end()}, {bits.begin(), first_of_lanes}};
    return matrix.fills_words();
  });
}

MatrixUnits equip(const VulkanDevice& device, std::vector<MatrixInstruction> instructions, bool opaque) {
  MatrixUnits units{device.identity().target, device.dialect()};
  if (instructions.empty()) return units;
  Target& target = units.target;
  if (opaque) {
    units.dialect.opaque_matrices = true;
    target.max_threads = std::min({target.max_threads, most_opaque_threads, 8 * target.lanes});
    target.block_threads = std::min(target.block_threads, target.max_threads);
    const MatrixInstruction largest = std::ranges::max(instructions, {}, codegen::opaque_matrix_bytes);
    target.local_bytes -= target.max_threads / target.lanes * codegen::opaque_matrix_bytes(largest);
  }
  target.matrix_instructions = std::move(instructions);
  target.matrix_unit = MatrixUnit::warp;
  return units;
}

/// Has the compiler make `(a b) b^T`, in which operands come from shared memory both ways round, and from registers.
bool multiplies_correctly(VulkanDevice& device, const MatrixInstruction& mma, bool opaque) {
  const MatrixUnits units = equip(device, {mma}, opaque);
  const std::int64_t side = std::max({mma.m, mma.n, mma.k});
  // Few and small enough for every dtype to hold `a b`.
  const auto a = [&](std::int64_t i) { return i * i % 23 % 3 - (is_unsigned_integer(mma.left) ? 0 : 1); };
  const auto b = [](std::int64_t i) { return i * i % 29 % 2; };
  const std::array dtypes = {mma.left, mma.right, mma.accumulator};
  std::array<Bytes, 3> arrays;
  for (int slot = 0; slot < std::ssize(arrays); ++slot) {
    const std::int64_t size = itemsize(dtypes[slot]);
    arrays[slot].resize(side * side * size);
    for (std::int64_t i = 0; i < side * side; ++i) {
      const std::uint64_t bits = to_bits(slot == 0 ? a(i) : b(i), dtypes[slot]);
      std::memcpy(&arrays[slot][i * size], &bits, size);
    }
  }
  const lang::Call call = lang::trace("matrix_trial", units.target, [&] {
    using namespace lang;
    const auto operand = [&](int slot) { return Operand{slot, dtypes[slot], {side, side}, {side, 1}}; };
    const Tile left = load(input(operand(0)), {0, 0}, {side, side}),
               right = load(input(operand(1)), {0, 0}, {side, side});
    store(output(operand(2)), {0, 0}, dot(astype(dot(left, right), mma.left), transpose(right)));
    return Grid{1};
  });
  std::vector<Bytes*> bound;
  bound.reserve(call.buffers.size());
  for (const lang::Operand& operand : call.buffers) bound.push_back(&arrays[operand.slot]);
  const auto kernel = device.load(codegen::compile_spirv(call.kernel, units.target, units.dialect), call.kernel);
  run_block(device, {.kernel = kernel, .grid = call.grid, .scalars = call.scalars}, bound);

  for (std::int64_t row = 0; row < side; ++row) {
    std::vector<std::int64_t> first(side);
    for (std::int64_t i = 0; i < side * side; ++i) first[i % side] += a(row * side + i / side) * b(i);
    for (std::int64_t column = 0; column < side; ++column) {
      std::int64_t wanted = 0;
      for (std::int64_t k = 0; k < side; ++k) wanted += first[k] * b(column * side + k);
      std::uint32_t got = 0;
      std::memcpy(&got, &arrays[2][(row * side + column) * 4], sizeof got);
      if (from_bits(got, mma.accumulator).to<double>() != static_cast<double>(wanted)) return false;
    }
  }
  return true;
}

/// A driver that cannot compile a matrix still runs everything else.
bool passes_trial(VulkanDevice& device, MatrixInstruction& mma, bool opaque) {
  try {
    const bool has_layouts = opaque ? invent_layouts(mma, device.context().lanes()) : probe_layouts(device, mma);
    return has_layouts && multiplies_correctly(device, mma, opaque);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::internal) throw;
    return false;
  }
}

}  // namespace

std::optional<FragmentLayout> layout_of(const Positions& positions, int rows, int columns) {
  const std::size_t length = positions[0].size();
  if (!std::has_single_bit(length) ||
      std::ranges::any_of(positions, [&](const auto& held) { return held.size() != length; })) {
    return std::nullopt;
  }
  const auto bit_at = [](const std::array<int, 2>& position) {
    if (position[0] != 0) return FragmentLayout::row(exact_log2(position[0]));
    return position[1] != 0 ? FragmentLayout::column(exact_log2(position[1])) : FragmentLayout::copy();
  };
  FragmentLayout layout;
  for (std::size_t lane = 1; lane < positions.size(); lane *= 2) layout.threads.push_back(bit_at(positions[lane][0]));
  for (std::size_t element = 1; element < length; element *= 2)
    layout.elements.push_back(bit_at(positions[0][element]));
  for (int lane = 0; lane < std::ssize(positions); ++lane) {
    for (int element = 0; element < layout.element_count(); ++element) {
      if (layout.position(lane, element) != positions[lane][element]) return std::nullopt;
    }
  }
  // Each bit of a position is supplied once, and only lanes hold copies.
  const auto supplies =
      layout.threads.size() - std::ranges::count(layout.threads, FragmentLayout::copy()) + layout.elements.size();
  const bool covers = positions.back().back() == std::array{rows - 1, columns - 1} &&
                      std::cmp_equal(supplies, exact_log2(std::int64_t{rows} * columns));
  return covers ? std::optional(layout) : std::nullopt;
}

MatrixUnits find_matrix_units(VulkanDevice& device, bool opaque) {
  const Context& context = device.context();
  if (!context.features().matrices || context.lanes() == 1) return equip(device, {}, false);
  std::vector<MatrixInstruction> working;
  for (MatrixInstruction& mma : offered_instructions(context, device.identity().target)) {
    if (passes_trial(device, mma, opaque)) working.push_back(mma);
  }
  return working.empty() && !opaque ? find_matrix_units(device, true) : equip(device, std::move(working), opaque);
}

}  // namespace tegula::backend::vulkan
