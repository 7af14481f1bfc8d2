#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace tegula::cli {

/// Reads lines from the terminal, with editing and a history that is never written to disk. It draws on stderr.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Without its line end. Ctrl-C starts the line again, and Ctrl-D gives nothing.
  std::optional<std::string> read(std::string prompt);

 private:
  static char* current_prompt(editline* editor);

  std::string prompt_;
  struct history* history_;
  editline* editor_;
};

}  // namespace tegula::cli
