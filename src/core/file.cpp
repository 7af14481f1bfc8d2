#include "core/file.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "core/file_bytes.h"
#include "core/text.h"

namespace tegula {

bool is_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string join_path(std::string_view folder, std::string_view name) {
  return str(folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string parent_folder(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

bool stays_inside(std::string_view name) {
  if (name.empty() || name.starts_with('/') || name.find('\0') != std::string_view::npos) return false;
  return str('/', name, '/').find("/../") == std::string::npos;
}

bool has_extension(std::string_view path, std::string_view extension) {
  const std::size_t size = extension.size();
  return path.size() >= size && strncasecmp(&path[path.size() - size], extension.data(), size) == 0;
}

std::string read_file(const std::string& path) { return FileBytes(path).text(); }

void fail_on_file(std::string_view action, std::string_view path) {
  const int cause = errno;
  fail(cause == ENOENT ? ErrorCode::not_found : ErrorCode::io, "cannot ", action, " ", path, ": ",
       std::generic_category().message(cause));
}

OpenFile::OpenFile(std::string path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on_file("open", path_);
}

OpenFile::~OpenFile() { close(descriptor_); }

std::size_t OpenFile::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_on_file("read", path_);
  return static_cast<std::size_t>(status.st_size);
}

void OpenFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_on_file("write", path_);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void OpenFile::publish(const std::string& path) const {
  if (fsync(descriptor_) != 0) fail_on_file("write", path_);
  if (std::rename(path_.c_str(), path.c_str()) != 0) fail_on_file("create", path);
}

std::string draft_name(std::string_view path) { return str(path, '.', std::random_device()(), ".incomplete"); }

void replace_file(const std::string& path, const std::function<void(const OpenFile&)>& write) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail(ErrorCode::io, "cannot write ", path, ": it is not a regular file");
  const OpenFile draft(draft_name(path), O_WRONLY | O_CREAT | O_EXCL);
  try {
    // Some file systems have no permissions to keep.
    if (exists) fchmod(draft.descriptor(), old.st_mode & 0777);
    write(draft);
    draft.publish(path);
  } catch (...) {
    unlink(draft.path().c_str());
    throw;
  }
}

}  // namespace tegula
