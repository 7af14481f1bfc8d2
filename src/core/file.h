// Files and folders. Errors name the path: `not_found` if it is absent, otherwise `io`.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace tegula {

/// Both follow symbolic links.
bool is_file(const std::string& path);
bool is_folder(const std::string& path);

std::string join_path(std::string_view folder, std::string_view name);
/// The folder that holds `path`: "." for a bare name.
std::string parent_folder(std::string_view path);
/// Whether `name` is a relative path that stays inside whatever folder it is joined to.
bool stays_inside(std::string_view name);
/// Whatever the case of its letters. `extension` is like ".npy".
bool has_extension(std::string_view path, std::string_view extension);

std::string read_file(const std::string& path);

/// Throws the error for `errno`, as "cannot <action> <path>: <the system's reason>".
[[noreturn]] void fail_on_file(std::string_view action, std::string_view path);

/// An open file descriptor.
class OpenFile {
 public:
  /// `flags` are those of open(2).
  OpenFile(std::string path, int flags);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }
  std::size_t size() const;
  void write(std::string_view bytes) const;
  /// Waits until it is on the disk, and renames it to `path`.
  void publish(const std::string& path) const;

 private:
  std::string path_;
  int descriptor_;
};

/// `path` with a random number and ".incomplete" behind it.
std::string draft_name(std::string_view path);

/// Has `write` fill a draft beside `path`, which then takes its place. Whatever happens, `path` is never half written.
void replace_file(const std::string& path, const std::function<void(const OpenFile&)>& write);

}  // namespace tegula
