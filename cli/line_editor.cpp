#include "line_editor.h"

#include <histedit.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <utility>

namespace tegula::cli {
namespace {

constexpr int history_lines = 1000;

unsigned char discard_line(EditLine* editor, int) {
  const LineInfoW* line = el_wline(editor);
  el_cursor(editor, static_cast<int>(line->lastchar - line->cursor));
  el_deletestr(editor, static_cast<int>(line->lastchar - line->buffer));
  return CC_REFRESH;
}

unsigned char suspend(EditLine*, int) {
  std::raise(SIGTSTP);
  return CC_REDISPLAY;
}

}  // namespace

LineEditor::LineEditor() {
  // Models read UTF-8, whatever the locale is. The curses that we ship does not know where a system keeps terminals.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", 0);
  history_ = history_init();
  editor_ = el_init("tegula", stdin, stderr, stderr);
  if (history_ == nullptr || editor_ == nullptr) throw std::bad_alloc();

  HistEvent event;
  history(history_, &event, H_SETSIZE, history_lines);
  history(history_, &event, H_SETUNIQUE, 1);
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_CLIENTDATA, this);
  el_set(editor_, EL_PROMPT, current_prompt);
  el_set(editor_, EL_SIGNAL, 1);

  // Another thread takes SIGINT, so while a line is edited the keys that send signals arrive as keys.
  el_set(editor_, EL_SETTY, "-d", "-isig", nullptr);
  el_set(editor_, EL_ADDFN, "discard-line", "Start the line again", discard_line);
  el_set(editor_, EL_ADDFN, "suspend", "Go back to the shell for now", suspend);
  for (const auto& [key, action] : {std::pair("^C", "discard-line"),
                                    {"^Z", "suspend"},
                                    {"^R", "em-inc-search-prev"},
                                    {"^W", "ed-delete-prev-word"},
                                    {"\\e[3~", "ed-delete-next-char"}}) {
    el_set(editor_, EL_BIND, key, action, nullptr);
  }
}

LineEditor::~LineEditor() {
  el_end(editor_);
  history_end(history_);
}

char* LineEditor::current_prompt(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return static_cast<LineEditor*>(self)->prompt_.data();
}

std::optional<std::string> LineEditor::read(std::string prompt) {
  prompt_ = std::move(prompt);
  int size = 0;
  const char* text = el_gets(editor_, &size);
  if (text == nullptr) {
    std::fputc('\n', stderr);
    return std::nullopt;
  }
  std::string line = text;
  if (line.ends_with('\n')) line.pop_back();
  HistEvent event;
  if (!line.empty()) history(history_, &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace tegula::cli
