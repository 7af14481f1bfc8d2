#include "download.h"

#include <unistd.h>

#include <cstdint>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>

namespace tegula::cli {
namespace {

/// A bar for each file on a terminal, and a line for each in a log.
class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { end_bar(); }

  void show(const hub::Progress& progress) {
    if (progress.file != file_) begin(progress);
    if (!bar_ || progress.total == 0) return;
    const auto percent = static_cast<std::size_t>(100 * progress.received / progress.total);
    if (percent != bar_->current()) bar_->set_progress(percent);
  }

 private:
  void begin(const hub::Progress& progress) {
    namespace option = indicators::option;
    end_bar();
    file_ = progress.file;
    const std::int64_t megabytes = progress.total / 1'000'000;
    const std::string label = megabytes > 0 ? file_ + " (" + std::to_string(megabytes) + " MB)" : file_;
    if (isatty(STDERR_FILENO) == 0) {
      std::cerr << "downloading " << label << '\n';
      return;
    }
    bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{24}, option::PostfixText{label},
                                                     option::ShowPercentage{true}, option::Stream{std::cerr});
    bar_->set_progress(0);
  }

  void end_bar() {
    if (bar_ && !bar_->is_completed()) std::cerr << '\n';
    bar_.reset();
  }

  std::string file_;
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace

std::string download(const std::string& name_or_path, const std::stop_token& stop, hub::Kind kind) {
  ProgressDisplay display;
  const auto show = [&](const hub::Progress& progress) { display.show(progress); };
  return hub::resolve(name_or_path, {.on_progress = show, .stop = stop, .kind = kind});
}

}  // namespace tegula::cli
