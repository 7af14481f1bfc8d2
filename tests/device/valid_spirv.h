#pragma once

#include <gtest/gtest.h>
#include <spirv-tools/libspirv.h>

#include <cstdint>
#include <memory>
#include <span>

namespace tegula::lang::test {

/// As `spirv-val` judges it.
inline testing::AssertionResult is_valid_spirv(std::span<const std::uint32_t> words) {
  const std::unique_ptr<spv_context_t, void (*)(spv_context)> context(spvContextCreate(SPV_ENV_VULKAN_1_3),
                                                                      spvContextDestroy);
  spv_diagnostic found = nullptr;
  const spv_result_t result = spvValidateBinary(context.get(), words.data(), words.size(), &found);
  const std::unique_ptr<spv_diagnostic_t, void (*)(spv_diagnostic)> diagnostic(found, spvDiagnosticDestroy);
  return result == SPV_SUCCESS ? testing::AssertionSuccess() : testing::AssertionFailure() << diagnostic->error;
}

}  // namespace tegula::lang::test
