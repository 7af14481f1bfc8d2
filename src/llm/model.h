#pragma once

#include <variant>

#include "llm/generation_config.h"
#include "llm/layers/decoder.h"
#include "tegula/error.h"
#include "tegula/jit.h"
#include "tegula/llm.h"

namespace tegula::llm {

struct Model::Parts {
  Decoder decoder;
  GenerationConfig generation;
  /// Or why there is none, which matters only to those who work with text.
  std::variant<Tokenizer, Error> tokenizer;
  /// The programs of `operator()` and of the sessions' steps.
  JitCache programs;
};

}  // namespace tegula::llm
