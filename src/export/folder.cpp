// A bundle as files. plan.json lists the others, which is also how the next export knows them from the user's.
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string_view>

#include "core/file.h"
#include "core/text.h"
#include "core/utf8.h"
#include "export/bundle.h"
#include "formats/json.h"

namespace tegula::web {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view plan_name = "plan.json";
constexpr std::string_view format_name = "tegula-web";
constexpr int format_version = 1;
/// Some hosts take no larger files.
constexpr std::size_t most_file_bytes = 16 << 20;

constexpr std::string_view module_text =
#include "tegula.js.inc"
    ;
constexpr std::string_view types_text =
#include "tegula.d.ts.inc"
    ;
constexpr std::string_view page_text =
#include "index.html.inc"
    ;
constexpr std::string_view page_script_text =
#include "page.js.inc"
    ;

struct Fingerprint {
  std::int64_t bytes = 0;
  std::int64_t crc32 = 0;

  static Fingerprint of(std::string_view contents) {
    return {std::ssize(contents), libdeflate_crc32(0, contents.data(), contents.size())};
  }
  bool matches(const std::string& path) const { return is_file(path) && of(read_file(path)) == *this; }
  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;
};

struct File {
  std::string name;
  std::string_view contents;
  Fingerprint fingerprint = Fingerprint::of(contents);
};

std::string quote(std::string_view text) {
  require(utf8::valid_prefix(text) == text.size(), "export_web: \"", text, "\" is not UTF-8");
  return Json::quote(text);
}

template <class Items, class Spell>
std::string list(const Items& items, const Spell& spell, bool on_lines = false) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const auto& item : items) parts.push_back(spell(item));
  return on_lines && !parts.empty() ? str("[\n    ", join(parts, ",\n    "), "\n  ]")
                                    : str('[', join(parts, ", "), ']');
}

std::string to_json(const Range& range) { return str(Shape{range.buffer, range.offset, range.bytes}); }

/// The files of a bundle, which must outlive it. No name comes from the model.
class Contents {
 public:
  explicit Contents(const Bundle& bundle) {
    const auto port = [](const Port& port) {
      return str(R"({"name": )", quote(port.name), R"(, "dtype": ")", port.dtype, R"(", "shape": )", port.shape,
                 R"(, "range": )", to_json(port.range), '}');
    };
    const auto buffer = [&](const Bundle::Buffer& buffer) {
      std::vector<std::string> names;
      for (std::size_t at = 0; at < buffer.weights.size(); at += most_file_bytes) {
        names.push_back(add_data("weights", std::string_view(buffer.weights).substr(at, most_file_bytes), "bin"));
      }
      return str(R"({"bytes": )", buffer.bytes, R"(, "files": )", list(names, quote), '}');
    };
    const auto kernel = [&](const Bundle::Kernel& kernel) {
      const auto binding = [](bool writable) { return quote(writable ? "storage" : "read-only-storage"); };
      return str(R"({"name": )", quote(kernel.name), R"(, "file": )", quote(add_data("kernel", kernel.source, "wgsl")),
                 R"(, "bindings": )", list(kernel.writable, binding), '}');
    };
    const auto launch = [](const Bundle::Launch& launch) {
      return str(R"({"kernel": )", launch.kernel, R"(, "workgroups": )", Shape{launch.row_blocks, launch.rows},
                 R"(, "microseconds": )", std::llround(std::min(launch.seconds, 1e6) * 1e6), R"(, "bindings": )",
                 list(launch.bindings, to_json), R"(, "uniforms": )",
                 Shape(launch.uniforms.begin(), launch.uniforms.end()), '}');
    };
    const auto file = [](const File& file) {
      return str(R"({"name": )", quote(file.name), R"(, "bytes": )", file.fingerprint.bytes, R"(, "crc32": )",
                 file.fingerprint.crc32, '}');
    };

    std::vector<std::string> members;
    const auto add = [&](const char* key, const std::string& value) {
      members.push_back(str(quote(key), ": ", value));
    };
    add("format", quote(format_name));
    add("version", str(format_version));
    add("inputs", list(bundle.inputs, port, true));
    add("outputs", list(bundle.outputs, port, true));
    add("buffers", list(bundle.buffers, buffer, true));
    add("kernels", list(bundle.kernels, kernel, true));
    add("launches", list(bundle.launches, launch, true));
    add("checks", list(bundle.checks, quote, true));
    add("report", to_json(bundle.report));
    files_.insert(files_.end(), {File{"tegula.js", module_text}, File{"tegula.d.ts", types_text},
                                 File{"index.html", page_text}, File{"page.js", page_script_text}});
    add("files", list(files_, file, true));
    plan_ = str("{\n  ", join(members, ",\n  "), "\n}\n");
  }

  /// All but the plan.
  const std::vector<File>& files() const { return files_; }
  const std::string& plan() const { return plan_; }

 private:
  /// With its checksum in its name, a file never takes the place of one that an older plan needs, in the folder or in a
  /// browser's cache.
  std::string add_data(const std::string& kind, std::string_view contents, const char* extension) {
    File& file = files_.emplace_back(File{.contents = contents});
    std::array<char, 9> digits{};
    std::snprintf(digits.data(), digits.size(), "%08x", static_cast<unsigned>(file.fingerprint.crc32));
    return file.name = str(kind, '-', counts_[kind]++, '.', digits.data(), '.', extension);
  }

  std::vector<File> files_;
  std::map<std::string, int> counts_;
  std::string plan_;
};

/// Also a link that leads nowhere.
bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

[[noreturn]] void refuse_to_replace(const std::string& path, const char* reason) {
  fail(ErrorCode::io, "export_web: will not replace ", path, ", which ", reason, "; move it, or choose another folder");
}

/// The files that the last export wrote there.
std::map<std::string, Fingerprint> read_earlier_files(const std::string& folder) {
  const std::string path = join_path(folder, plan_name);
  std::map<std::string, Fingerprint> files;
  if (!is_taken(path)) return files;
  try {
    if (const Json plan = Json::read(path); plan.at("format").as_string() == format_name) {
      for (const Json& file : plan.at("files").elements()) {
        const std::string name = file.at("name").as_string();
        if (!stays_inside(name) || name.find('/') != std::string::npos) continue;
        files[name] = {file.at("bytes").as_int(), file.at("crc32").as_int()};
      }
      return files;
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_file) throw;
  }
  refuse_to_replace(path, "is not the plan of an export");
}

void put(const std::string& path, std::string_view contents) {
  replace_file(path, [&](const OpenFile& file) { file.write(contents); });
}

}  // namespace

void write(const Bundle& bundle, const std::string& folder) {
  const Contents contents(bundle);
  std::map<std::string, Fingerprint> earlier = read_earlier_files(folder);
  std::vector<const File*> changed;
  for (const File& file : contents.files()) {
    const std::string path = join_path(folder, file.name);
    const auto before = earlier.extract(file.name);
    if (file.fingerprint.matches(path)) continue;
    if (is_taken(path) && !(before && before.mapped().matches(path))) {
      refuse_to_replace(path, before ? "has changed since it was exported" : "no export wrote");
    }
    changed.push_back(&file);
  }

  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::io, "cannot create ", folder, ": ", error.message());
  // Until the new plan is in place, the old one and its files still work.
  std::vector<std::string> created;
  try {
    for (const File* file : changed) {
      const std::string path = join_path(folder, file->name);
      if (!is_taken(path)) created.push_back(path);
      put(path, file->contents);
    }
    put(join_path(folder, plan_name), contents.plan());
  } catch (...) {
    for (const std::string& path : created) fs::remove(path, error);
    throw;
  }
  for (const auto& [name, fingerprint] : earlier) {
    if (const std::string path = join_path(folder, name); fingerprint.matches(path)) fs::remove(path, error);
  }
}

}  // namespace tegula::web
