// Finds a device's matrix instructions. Vulkan gives their shapes, but not which lane holds which element.
#pragma once

#include <optional>

#include "device/vulkan/device.h"

namespace tegula::backend::vulkan {

struct MatrixUnits {
  Target target;
  codegen::SpirvDialect dialect;
};

/// The device's target and dialect, with the instructions that have multiplied correctly in a trial. With `opaque`, or
/// if the layouts that a probe finds do not serve, matrices pass through shared memory.
MatrixUnits find_matrix_units(VulkanDevice& device, bool opaque);

/// `positions[lane][element]` has a row and a column. Nothing unless they are a map of bits that covers the matrix.
std::optional<FragmentLayout> layout_of(const std::vector<std::vector<std::array<int, 2>>>& positions, int rows,
                                        int columns);

}  // namespace tegula::backend::vulkan
