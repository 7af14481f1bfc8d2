#include "device/checks.h"

#include <utility>

#include "codegen/codegen.h"
#include "core/text.h"

namespace tegula::backend {

Error check_error(std::string_view message, const std::array<std::int64_t, 2>& values) {
  std::string text(message);
  for (const std::int64_t value : values) {
    if (const std::size_t hole = text.find("{}"); hole != std::string::npos) text.replace(hole, 2, str(value));
  }
  return {ErrorCode::out_of_range, text};
}

std::uint32_t CheckTable::add(const std::vector<std::string>& messages) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = first_codes_.try_emplace(messages, static_cast<std::uint32_t>(messages_.size() + 1));
  if (is_new) messages_.insert(messages_.end(), messages.begin(), messages.end());
  return entry->second;
}

Error CheckTable::error(const codegen::CheckReport& report) const {
  const std::scoped_lock lock(mutex_);
  if (report.code == 0 || report.code > messages_.size()) {
    return {ErrorCode::internal, str("a kernel reported the unknown check ", report.code)};
  }
  const auto value = [&](int low) {
    return static_cast<std::int64_t>(std::uint64_t{report.words[low + 1]} << 32 | report.words[low]);
  };
  return check_error(messages_[report.code - 1], {value(0), value(2)});
}

std::vector<std::uint32_t> CheckTable::note(std::span<const codegen::CheckReport> reports) {
  std::vector<std::uint32_t> places;
  for (std::uint32_t report = 0; report < reports.size(); ++report) {
    if (reports[report].code == 0) continue;
    Error found = error(reports[report]);
    const std::scoped_lock lock(mutex_);
    failures_.push_back({report, std::move(found)});
    places.push_back(report);
  }
  return places;
}

std::vector<FailedLaunch> CheckTable::take_failures() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(failures_, {});
}

}  // namespace tegula::backend
