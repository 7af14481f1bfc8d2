// NumPy's files.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tegula/tensor.h"

namespace tegula {

/// By its name, or by its first bytes.
bool is_numpy(const std::string& path);

/// Copies the arrays of an .npz file, or the one of an .npy file, which takes the file's name without its suffix.
std::map<std::string, Tensor> read_numpy(const std::string& path, const std::optional<Device>& device);

void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace tegula
