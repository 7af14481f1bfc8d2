#pragma once

#include "formats/gguf.h"
#include "llm/config.h"

namespace tegula::llm {

/// From the metadata, and from which tensors there are. It takes those that are settings out of the file.
Config read_gguf_config(Gguf& file);

}  // namespace tegula::llm
