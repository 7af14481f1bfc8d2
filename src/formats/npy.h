// NumPy's files.
#pragma once

#include <map>
#include <string>

#include "tegula/io.h"

namespace tegula {

/// By its name, or by its first bytes.
bool is_numpy(const std::string& path);

/// The arrays of an .npz file, or the one of an .npy file, which takes the file's name without its suffix.
std::map<std::string, Tensor> read_numpy(const std::string& path, const LoadOptions& options);

void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace tegula
