// What each command does. Results go to stdout, progress and figures to stderr.
#pragma once

#include <cstdio>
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
  std::optional<std::string> adapter;  ///< Likewise a folder or a name.
  llm::SessionOptions session;
};

struct GenerateArguments {
  std::string prompt;
  bool chat = false;
  bool json = false;
  llm::GenerateOptions options;
};

/// Without a byte order mark or the last line end, and with CRLF as LF. `name` stands for the file in errors.
std::string read_text(std::FILE* file, const std::string& name, bool one_line = false);
/// To stdout, at once.
void print(std::string_view text);
/// For text that quotes a file: shows the control characters, but line ends and tabs, that a terminal would obey.
std::string printable(std::string_view text);

/// Downloads it if need be, and says on stderr where it runs.
llm::Model load_model(const ModelArguments& arguments, const std::stop_token& stop);

void generate(const ModelArguments& model, GenerateArguments arguments, const std::stop_token& stop);
void explain(const ModelArguments& model, const ExplainOptions& options, const std::stop_token& stop);

}  // namespace tegula::cli
