#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <thread>

#include "core/text.h"
#include "hub/http.h"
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
void lock(const OpenFile& file, const std::stop_token& stop) {
  while (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail_on_file("lock", file.path());
    throw_if_stopped(stop);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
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
  const OpenFile guard = create(join_path(locks_, "refs.lock"), 0);
  lock(guard, {});
  const OpenFile draft = create(join_path(folder_, "blobs/ref.incomplete"), O_TRUNC);
  draft.write(commit);
  const std::string path = str(folder_, "/refs/", revision);
  make_folder(parent_folder(path));
  draft.publish(path);
}

void Cache::add(const std::string& commit, const std::string& name, const std::string& etag,
                const std::stop_token& stop, const std::function<void(const OpenFile&)>& complete) const {
  const OpenFile guard = create(join_path(locks_, etag + ".lock"), 0);
  lock(guard, stop);
  if (has(commit, name)) return;

  const std::string blob = str(folder_, "/blobs/", etag);
  if (!is_file(blob)) {
    const OpenFile part = create(blob + ".incomplete", O_APPEND);
    complete(part);
    part.publish(blob);
  }

  const std::string link = join_path(snapshot(commit), name);
  std::string target = "../../blobs/" + etag;
  for (auto depth = std::ranges::count(name, '/'); depth > 0; --depth) target.insert(0, "../");
  make_folder(parent_folder(link));
  unlink(link.c_str());  // One whose blob has been deleted.
  // On a file system without links, the snapshot holds the file itself.
  if (symlink(target.c_str(), link.c_str()) != 0 && std::rename(blob.c_str(), link.c_str()) != 0)
    fail_on_file("create", link);
}

}  // namespace tegula::hub
