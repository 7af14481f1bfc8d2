#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "core/text.h"
#include "hub/remote.h"

namespace tegula::hub {
namespace {

void make_folder(const std::string& path) {
  if (is_folder(path)) return;
  if (const std::string parent = parent_folder(path); parent != path) make_folder(parent);
  if (mkdir(path.c_str(), 0777) != 0 && !is_folder(path)) fail_on_file("create", path);
}

OpenFile create(const std::string& path, int flags) {
  make_folder(parent_folder(path));
  return {path, O_WRONLY | O_CREAT | flags};
}

// The lock lasts until the file is closed.
void lock(const OpenFile& file, const Poll& poll) {
  while (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail_on_file("lock", file.path());
    wait(poll_interval, poll);
  }
}

}  // namespace

Cache::Cache(const std::string& root, const std::string& model) {
  std::string name = "models--" + model;
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = join_path(root, name);
  locks_ = join_path(root, ".locks/" + name);
}

std::string Cache::snapshot(const std::string& commit) const { return str(folder_, "/snapshots/", commit); }

bool Cache::has(const std::string& commit, const std::string& name) const {
  return is_file(join_path(snapshot(commit), name));
}

std::vector<std::string> Cache::files(const std::string& commit) const {
  const std::string folder = snapshot(commit);
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (is_file(entry->path().string())) names.push_back(entry->path().lexically_relative(folder).generic_string());
  }
  return names;
}

bool Cache::lacks_for_good(const std::string& commit, const std::string& name) const {
  return is_file(str(folder_, "/.no_exist/", commit, '/', name));
}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const std::string path = str(folder_, "/refs/", revision);
  const std::string commit = is_file(path) ? read_file(path).substr(0, 40) : "";
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::record_missing(const std::string& commit, const std::string& name) const {
  // The note only saves a request, so a read-only cache goes without.
  if (access(folder_.c_str(), W_OK) == 0 || errno == ENOENT) create(str(folder_, "/.no_exist/", commit, '/', name), 0);
}

void Cache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const std::string path = str(folder_, "/refs/", revision);
  make_folder(parent_folder(path));
  // Whatever lies among the references is taken for one.
  const OpenFile draft = create(draft_name(join_path(folder_, "blobs/ref")), O_EXCL);
  draft.write(commit);
  draft.publish(path);
}

// Not tried on a blob's lock: where there are none, huggingface_hub waits for as long as that file exists.
bool Cache::has_locks() const {
  const OpenFile probe = create(join_path(locks_, "probe.lock"), 0);
  return flock(probe.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno == EWOULDBLOCK || errno == EINTR;
}

void Cache::add(const std::string& commit, const std::string& name, const std::string& etag, const Poll& poll,
                const std::function<void(const OpenFile&)>& complete) const {
  const std::string blob = str(folder_, "/blobs/", etag);
  make_folder(parent_folder(blob));
  if (!has_locks()) {
    if (!is_file(blob)) replace_file(blob, complete);
    return link(commit, name, etag);
  }
  const OpenFile guard = create(join_path(locks_, etag + ".lock"), 0);
  lock(guard, poll);
  if (has(commit, name)) return;
  if (!is_file(blob)) {
    const OpenFile part = create(blob + ".incomplete", O_APPEND);
    complete(part);
    part.publish(blob);
  }
  link(commit, name, etag);
}

void Cache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const std::string path = join_path(snapshot(commit), name);
  std::string target = "../../blobs/" + etag;
  for (auto depth = std::ranges::count(name, '/'); depth > 0; --depth) target.insert(0, "../");
  make_folder(parent_folder(path));
  // The link takes the place of one whose blob has been deleted. Without links, the snapshot holds the file itself.
  const std::string blob = str(folder_, "/blobs/", etag), draft = draft_name(blob);
  const std::string& source = symlink(target.c_str(), draft.c_str()) == 0 ? draft : blob;
  if (std::rename(source.c_str(), path.c_str()) != 0 && !has(commit, name)) fail_on_file("create", path);
}

}  // namespace tegula::hub
