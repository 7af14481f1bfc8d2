#pragma once

#include <cstddef>
#include <string_view>

namespace tegula {

/// How much of a file's start tells what it is.
inline constexpr std::size_t impostor_prefix = 256;

/// Throws `invalid_file` if `content` is what a failed download leaves in place of a file: nothing, a Git LFS pointer,
/// a web page or a server's error message.
void refuse_impostor(std::string_view content, std::string_view source);

}  // namespace tegula
