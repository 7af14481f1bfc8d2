#pragma once

#include <stop_token>

#include "commands.h"

namespace tegula::cli {

/// Answers each message on standard input. At a terminal `stop` is renewed after each reply, so Ctrl-C ends only that.
void chat(const ModelArguments& model, llm::GenerateOptions options, std::stop_token& stop);

}  // namespace tegula::cli
