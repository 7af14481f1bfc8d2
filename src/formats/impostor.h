#pragma once

#include <string_view>

namespace tegula {

/// Throws `invalid_file` if `content` is what a failed download leaves in place of a file: nothing, a Git LFS pointer,
/// a web page or a server's error message.
void refuse_impostor(std::string_view content, std::string_view source);

}  // namespace tegula
