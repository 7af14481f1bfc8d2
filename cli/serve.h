#pragma once

#include <optional>
#include <string>

#include "commands.h"
#include "tegula/serve.h"

namespace tegula::cli {

struct ServeArguments {
  serve::Options server;
  llm::EngineOptions engine{.max_waiting = 256};
  std::optional<std::string> name;  ///< What requests call the model. By default, what the command line does.
  std::optional<std::string> embedding_model;
};

/// Returns once SIGTERM or Ctrl-C has come and the requests under way have finished.
void serve_models(const ModelArguments& model, ServeArguments arguments);

}  // namespace tegula::cli
