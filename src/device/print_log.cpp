#include "device/print_log.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "lang/print.h"

namespace tegula::backend {
namespace {

constexpr std::int64_t word_bytes = sizeof(std::uint32_t);
constexpr std::int64_t log_bytes = lang::print_log_words * word_bytes;

}  // namespace

Binding PrintLog::binding(Device& device) {
  std::call_once(allocated_, [&] {
    device_ = &device;
    buffer_ = device.allocate(log_bytes);
    clear();
  });
  return {.buffer = buffer_, .end = log_bytes};
}

void PrintLog::clear() { device_->upload(*buffer_, 0, std::array<std::byte, word_bytes>{}); }

void PrintLog::flush() {
  if (!std::exchange(expects_lines_, false)) return;
  std::uint32_t count = 0;
  device_->download(*buffer_, 0, std::as_writable_bytes(std::span(&count, 1)));
  if (count == 0) return;
  std::vector<std::uint32_t> words(std::min<std::int64_t>(count, lang::print_log_words - 1));
  device_->download(*buffer_, word_bytes, std::as_writable_bytes(std::span(words)));
  clear();
  const std::string text = lang::printed_text(words);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace tegula::backend
