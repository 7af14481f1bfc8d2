// What each command does. Results go to stdout, progress and figures to stderr.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "tegula/explain.h"
#include "tegula/llm.h"

namespace tegula::cli {

struct ModelArguments {
  std::string name;  ///< A folder, or a name on the hub.
  std::string device = "auto";
  std::optional<Dtype> dtype;
  llm::SessionOptions session;
};

struct GenerateArguments {
  std::string prompt;
  bool chat = false;
  bool json = false;
  llm::GenerateOptions options;
};

/// All of it, without a byte order mark or the last line end, and with CRLF as LF.
std::string read_standard_input();
/// To stdout, at once.
void print(std::string_view text);
/// For text that quotes a file: shows the control characters, but line ends, that a terminal would obey.
std::string printable(std::string_view text);

void generate(const ModelArguments& model, GenerateArguments arguments, const std::stop_token& stop);
void explain(const ModelArguments& model, const ExplainOptions& options, const std::stop_token& stop);

}  // namespace tegula::cli
