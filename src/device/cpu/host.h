// The host's processor and memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace tegula::cpu {

/// The size of the largest cache that a core has to itself.
std::int64_t core_cache_bytes();
std::string processor_name();

/// Uninitialised memory on a multiple of 256 bytes, or an `out_of_memory` error.
std::shared_ptr<std::byte> allocate_bytes(std::int64_t bytes);

}  // namespace tegula::cpu
