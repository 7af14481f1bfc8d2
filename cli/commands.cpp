#include "commands.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <string_view>
#include <system_error>
#include <vector>

#include "devices.h"
#include "download.h"
#include "tegula/error.h"

namespace tegula::cli {
namespace {

double megabytes(std::int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

std::string to_json(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ') {
      std::array<char, 8> escape{};
      std::snprintf(escape.data(), escape.size(), "\\u%04x", letter);
      json += escape.data();
    } else {
      if (letter == '"' || letter == '\\') json += '\\';
      json += letter;
    }
  }
  return json + '"';
}

std::string to_json(const std::vector<llm::TokenId>& tokens) {
  std::string list;
  for (const llm::TokenId token : tokens) list += (list.empty() ? "" : ", ") + std::to_string(token);
  return '[' + list + ']';
}

std::string to_json(const llm::Completion& completion, const Device& device) {
  return "{\"text\": " + to_json(completion.text) +                                          //
         ", \"prompt_tokens\": " + to_json(completion.prompt_tokens) +                       //
         ", \"tokens\": " + to_json(completion.tokens) +                                     //
         ", \"stop_reason\": " + to_json(to_string(completion.stop_reason)) +                //
         ", \"device\": " + to_json(device.name()) +                                         //
         ", \"prefill_tokens_per_s\": " + std::to_string(completion.prefill_tokens_per_s) +  //
         ", \"decode_tokens_per_s\": " + std::to_string(completion.decode_tokens_per_s) + "}";
}

}  // namespace

llm::Model load_model(const ModelArguments& arguments, const std::stop_token& stop) {
  // A device that is not there should fail before a long download.
  const Device chosen = open_device(arguments.device);
  llm::LoadOptions options{.device = chosen, .dtype = arguments.dtype};
  if (arguments.adapter) options.adapter = download(*arguments.adapter, stop, hub::Kind::adapter);
  llm::Model model = llm::load(download(arguments.name, stop), options);
  std::fprintf(stderr, "%s: %.0f MB, run in %s on %s (%s)\n", arguments.name.c_str(), megabytes(model.nbytes()),
               std::string(to_string(model.dtype())).c_str(), chosen.name().c_str(), chosen.description().c_str());
  return model;
}

std::string read_text(std::FILE* file, const std::string& name, bool one_line) {
  constexpr std::size_t most_bytes = 16 << 20;  // Millions of tokens.
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string text;
  for (int byte = std::getc(file); byte != EOF; byte = std::getc(file)) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    if (byte == '\n' && one_line) break;
    if (text.size() == most_bytes) throw Error(ErrorCode::out_of_range, name + " is longer than 16 MiB");
    text += static_cast<char>(byte);
  }
  if (std::ferror(file) != 0) {
    throw Error(ErrorCode::io, "cannot read " + name + ": " + std::generic_category().message(errno));
  }
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error(ErrorCode::io, "cannot write the output: " + std::generic_category().message(errno));
  }
}

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (const unsigned char letter : text) {
    if (letter == '\n' || letter == '\t' || (letter >= ' ' && letter != 0x7F)) {
      shown += static_cast<char>(letter);
    } else {
      shown += {'\\', 'x', digits[letter / 16], digits[letter % 16]};
    }
  }
  return shown;
}

void generate(const ModelArguments& model, GenerateArguments arguments, const std::stop_token& stop) {
  llm::Session session(load_model(model, stop), model.session);
  arguments.options.stop = stop;
  llm::Generation generation = arguments.chat ? session.chat(arguments.prompt, arguments.options)
                                              : session.generate(arguments.prompt, arguments.options);
  if (!arguments.json) {
    for (const std::string& text : generation) print(text);
  }
  const llm::Completion completion = generation.finish();
  print((arguments.json ? to_json(completion, session.model().device()) : "") + '\n');
  std::fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s; output: %zu tokens, %.1f tokens/s; stopped by: %s\n",
               completion.prompt_tokens.size(), completion.prefill_tokens_per_s, completion.tokens.size(),
               completion.decode_tokens_per_s, std::string(to_string(completion.stop_reason)).c_str());
}

void explain(const ModelArguments& model, const ExplainOptions& options, const std::stop_token& stop) {
  const Explanation explanation = llm::Session(load_model(model, stop), model.session).explain(options);
  print(to_string(explanation));
  std::fprintf(stderr, "each token: %" PRId64 " launches of %zu kernels, with %.2f MB of intermediates\n",
               explanation.launches, explanation.kernels.size(), megabytes(explanation.arena_bytes));
}

}  // namespace tegula::cli
