#include "runtime/profiler.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "core/text.h"

namespace tegula {
namespace {

thread_local Profile* active = nullptr;

template <class... Values>
std::string printed(const char* format, Values... values) {
  std::string text(std::snprintf(nullptr, 0, format, values...), '\0');
  std::snprintf(text.data(), text.size() + 1, format, values...);
  return text;
}

std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) quoted += c < ' ' || c == '"' || c == '\\' ? printed("\\u%04x", c) : str(char(c));
  return quoted + '"';
}

/// The launches of one kernel on operands of one size.
struct Group {
  const Profile::Launch* first = nullptr;
  int count = 0;
  double seconds = 0;
};

}  // namespace

Profile* runtime::active_profile() { return active; }

Profile profile(const std::function<void()>& work) {
  Profile result;
  const auto restore = [outer = std::exchange(active, &result)](const Profile* inner) {
    active = outer;
    if (outer != nullptr) outer->launches.insert(outer->launches.end(), inner->launches.begin(), inner->launches.end());
  };
  {
    const std::unique_ptr<const Profile, decltype(restore)> scope(&result, restore);
    work();
  }
  return result;
}

std::string to_string(const Profile& profile) {
  std::map<std::tuple<std::string, std::string, std::int64_t, double>, Group> by_kernel;
  double total = 0;
  for (const Profile::Launch& launch : profile.launches) {
    Group& group = by_kernel[{launch.name, launch.device, launch.bytes, launch.flops}];
    group = {&launch, group.count + 1, group.seconds + launch.seconds};
    total += launch.seconds;
  }
  std::vector<Group> groups;
  groups.reserve(by_kernel.size());
  for (const auto& [key, group] : by_kernel) groups.push_back(group);
  std::ranges::stable_sort(groups, std::greater(), &Group::seconds);

  std::string table = "  total ms  share  launches   each us        MB      GB/s   GFLOP/s  kernel\n";
  for (const auto& [first, count, seconds] : groups) {
    const double each = std::max(seconds / count, 1e-9);
    const auto bytes = static_cast<double>(first->bytes);
    table += printed("%10.3f %5.1f%% %9d %9.1f %9.2f %9.1f %9s  %s\n", seconds * 1e3, 100 * each * count / total, count,
                     each * 1e6, bytes / 1e6, bytes / each / 1e9,
                     first->flops > 0 ? printed("%.1f", first->flops / each / 1e9).c_str() : "-", first->name.c_str());
  }
  return table + printed("%10.3f %16zu", total * 1e3, profile.launches.size());
}

std::string to_trace(const Profile& profile) {
  struct Track {
    std::size_t number = 0;
    std::int64_t nanoseconds = 0;  // Whole numbers, since Perfetto drops slices that overlap by a rounding.
  };
  const auto microseconds = [](std::int64_t nanoseconds) {
    return str(nanoseconds / 1000, printed(".%03d", static_cast<int>(nanoseconds % 1000)));
  };
  std::map<std::string, Track> tracks;
  std::vector<std::string> events;
  for (const Profile::Launch& launch : profile.launches) {
    const auto [entry, is_new] = tracks.try_emplace(launch.device, Track{tracks.size() + 1});
    Track& track = entry->second;
    const std::string place = str(R"("pid": 1, "tid": )", track.number);
    if (is_new) {
      events.push_back(str(R"({"ph": "M", "name": "thread_name", )", place, R"(, "args": {"name": )",
                           json_string(launch.device), "}}"));
    }
    const auto duration = static_cast<std::int64_t>(launch.seconds * 1e9);
    events.push_back(str(R"({"ph": "X", "name": )", json_string(launch.name), ", ", place, R"(, "ts": )",
                         microseconds(track.nanoseconds), R"(, "dur": )", microseconds(duration),
                         R"(, "args": {"bytes": )", launch.bytes, R"(, "flops": )", printed("%.0f", launch.flops),
                         "}}"));
    track.nanoseconds += duration;
  }
  return str("{\"traceEvents\": [\n", join(events, ",\n"), "\n]}\n");
}

}  // namespace tegula
