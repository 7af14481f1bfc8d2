#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "hub/wait.h"

namespace tegula::hub {

/// One model's part of the cache, laid out and locked as huggingface_hub does it:
///
///     blobs/ETAG              the content of a file
///     snapshots/COMMIT/NAME   a link to a blob
///     .no_exist/COMMIT/NAME   the commit has no such file
///     refs/REVISION           the commit of a branch or a tag
class Cache {
 public:
  Cache(const std::string& root, const std::string& model);

  std::string snapshot(const std::string& commit) const;
  bool has(const std::string& commit, const std::string& name) const;
  std::vector<std::string> files(const std::string& commit) const;
  bool lacks_for_good(const std::string& commit, const std::string& name) const;
  std::optional<std::string> commit_of(const std::string& revision) const;

  void record_missing(const std::string& commit, const std::string& name) const;
  void record_commit(const std::string& revision, const std::string& commit) const;

  /// Puts a file in a snapshot. Unless its blob is there, `complete` must append the rest to the part that an earlier
  /// attempt left, if any. One process at a time does so, and the blob appears only once `complete` has returned. On a
  /// file system without locks, each fills a part of its own from the start.
  void add(const std::string& commit, const std::string& name, const std::string& etag, const Poll& poll,
           const std::function<void(const OpenFile&)>& complete) const;

 private:
  bool has_locks() const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

  std::string folder_;
  std::string locks_;
};

}  // namespace tegula::hub
