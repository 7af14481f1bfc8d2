#include "chat.h"

#include <unistd.h>

#include <cstdio>
#include <optional>
#include <string>

#include "interrupt.h"
#include "line_editor.h"
#include "tegula/error.h"

namespace tegula::cli {
namespace {

/// From the terminal if there is one.
class Input {
 public:
  Input() {
    if (isatty(STDIN_FILENO) == 1 && isatty(STDERR_FILENO) == 1) editor_.emplace();
  }

  bool is_interactive() const { return editor_.has_value(); }

  /// A line that ends in a backslash goes on in the next.
  std::optional<std::string> read_message() {
    std::optional<std::string> message = read_line("> ");
    while (message && message->ends_with('\\')) {
      const std::optional<std::string> more = read_line(". ");
      if (!more) break;
      message->back() = '\n';
      *message += *more;
    }
    return message;
  }

 private:
  std::optional<std::string> read_line(const char* prompt) {
    if (editor_) return editor_->read(prompt);
    std::string line = read_text(stdin, "standard input", /*one_line=*/true);
    return line.empty() && std::feof(stdin) != 0 ? std::nullopt : std::optional(std::move(line));
  }

  std::optional<LineEditor> editor_;
};

void reply(llm::Session& session, const std::string& message, const llm::GenerateOptions& options) {
  const bool to_terminal = isatty(STDOUT_FILENO) == 1;
  llm::Generation generation = session.chat(message, options);
  for (const std::string& text : generation) print(to_terminal ? printable(text) : text);
  print("\n");
  if (generation.finish().stop_reason == llm::StopReason::context_full) {
    std::fputs("The context is full. /reset starts a new conversation.\n", stderr);
  }
}

}  // namespace

void chat(const ModelArguments& model, llm::GenerateOptions options, std::stop_token& stop) {
  llm::Session session(load_model(model, stop = stop_on_interrupt()), model.session);
  if (!session.model().tokenizer().has_chat_template()) {
    throw Error(ErrorCode::unsupported, model.name + " has no chat template; `tegula generate` continues plain text");
  }
  if (stop.stop_requested()) return;
  Input input;
  if (input.is_interactive()) {
    std::fputs("Ctrl-C stops a reply, /reset starts a new conversation, and /exit or Ctrl-D leaves.\n", stderr);
  }
  while (const std::optional<std::string> message = input.read_message()) {
    if (*message == "/exit" || stop.stop_requested()) return;
    if (*message == "/reset") session.reset();
    if (*message == "/reset" || message->empty()) continue;
    try {
      options.stop = stop;
      reply(session, *message, options);
    } catch (const Error& error) {
      if (!input.is_interactive() || error.code() == ErrorCode::io) throw;
      std::fprintf(stderr, "tegula: %s\n", printable(error.what()).c_str());
    }
    if (input.is_interactive()) stop = stop_on_interrupt();
    if (stop.stop_requested()) return;
  }
}

}  // namespace tegula::cli
