#pragma once

#include <string>
#include <vector>

#include "formats/json.h"
#include "formats/stored_tensor.h"

namespace tegula {

struct Gguf {
  /// An object with the file's keys, dots and all. What JSON cannot hold, such as NaN, is an object that says so.
  Json metadata;
  StoredTensors tensors;
};

/// By its name, or if that says nothing, by its first bytes.
bool is_gguf(const std::string& path);

/// Opens a GGUF file, and if it is the first part of several, the others beside it.
Gguf read_gguf(const std::string& path, bool mmap = false);
/// Works whatever types its tensors have.
Json read_gguf_metadata(const std::string& path);

/// All that `NAME-00001-of-00003.gguf` stands for. Any other name stands for itself.
std::vector<std::string> gguf_parts(const std::string& name);

}  // namespace tegula
