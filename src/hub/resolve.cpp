#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/file.h"
#include "core/text.h"
#include "formats/gguf.h"
#include "hub/cache.h"
#include "hub/digest.h"
#include "hub/needed_files.h"
#include "hub/quantization.h"
#include "hub/remote.h"
#include "hub/settings.h"
#include "tegula/hub.h"

namespace tegula::hub {
namespace {

constexpr int max_fruitless_attempts = 3;

// "name" or "owner/name".
bool is_model_name(std::string_view name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./";
  const std::string framed = str('/', name, '/');
  const auto holds = [&](const char* part) { return framed.find(part) != std::string::npos; };
  return name.find_first_not_of(allowed) == std::string_view::npos && std::ranges::count(name, '/') <= 1 &&
         std::ranges::none_of(std::initializer_list<const char*>{"//", "/.", "..", "--"}, holds);
}

/// A model on the hub, and perhaps one GGUF file of it, by its path or by its quantisation.
struct Name {
  explicit Name(const std::string& text) : model(text) {
    if (const std::size_t colon = text.find(':');
        colon < text.size() - 1 && text.find('/') < colon && !text.ends_with(".gguf")) {
      model = text.substr(0, colon);
      quantization = text.substr(colon + 1);
      return;
    }
    const std::size_t end = text.find('/', text.find('/') + 1);
    if (end == std::string::npos || !text.ends_with(".gguf") || !stays_inside(text.substr(end + 1))) return;
    model = text.substr(0, end);
    file = text.substr(end + 1);
  }

  std::string model, file, quantization;
};

void poll(const ResolveOptions& options) {
  if (options.stop.stop_requested()) fail(ErrorCode::cancelled, "the download was cancelled");
  if (options.poll) options.poll();
}

class Resolver {
 public:
  Resolver(const Settings& settings, const Name& name, const ResolveOptions& options)
      : model_(name.model),
        file_(name.file),
        quantization_(name.quantization),
        options_(options),
        poll_([&options] { poll(options); }),
        cache_(settings.cache_folder, model_),
        remote_(settings, model_, poll_, !from_cache()) {}

  std::optional<std::string> from_cache() const {
    const auto commit = cache_.commit_of(options_.revision);
    if (!commit) return std::nullopt;
    const std::vector<std::string> files = quantization_.empty()
                                               ? std::vector{file_}
                                               : with_quantization(gguf_models(cache_.files(*commit)), quantization_);
    const auto has = [&](const std::string& name) { return cache_.has(*commit, name); };
    if (files.size() != 1 || first_missing(*commit, files[0], has)) return std::nullopt;
    return path(*commit, files[0]);
  }

  std::string from_hub() {
    const auto [commit, file] = locate();
    const auto missing = first_missing(commit, file, [&](const std::string& name) { return obtain(commit, name); });
    if (missing) fail(ErrorCode::not_found, model_, " has no ", *missing, " (HTTP 404)");
    cache_.record_commit(options_.revision, commit);
    return path(commit, file);
  }

 private:
  std::string path(const std::string& commit, const std::string& file) const {
    return file.empty() ? cache_.snapshot(commit) : join_path(cache_.snapshot(commit), file);
  }

  std::optional<std::string> first_missing(const std::string& commit, const std::string& file,
                                           const std::function<bool(const std::string&)>& obtain) const {
    if (file.empty()) return gather(cache_.snapshot(commit), options_, obtain);
    for (const std::string& part : options_.weights ? gguf_parts(file) : std::vector{file}) {
      if (!obtain(part)) return part;
    }
    return std::nullopt;
  }

  /// The commit, and the GGUF file if one is meant.
  std::pair<std::string, std::string> locate() {
    if (quantization_.empty()) return {is_commit(options_.revision) ? options_.revision : current_commit(), file_};
    const Listing listing = remote_.list(options_.revision);
    const std::vector<std::string> models = gguf_models(listing.files);
    const std::vector<std::string> found = with_quantization(models, quantization_);
    if (found.size() == 1) return {listing.commit, found[0]};
    if (found.empty()) {
      fail(ErrorCode::not_found, model_, " has no GGUF file in ", quantization_, models.empty() ? "" : "; it has ",
           join(models, ", "));
    }
    fail(ErrorCode::invalid_argument, model_, " has several files in ", quantization_, ": ", join(found, ", "),
         "; name one as owner/model/FILE.gguf");
  }

  std::string current_commit() {
    const std::string name = file_.empty() ? telltale_file(options_.kind) : file_;
    const RemoteFile file = remote_.look_up(options_.revision, name);
    if (file.exists) return file.commit;
    const char* problem = file.commit.empty() ? " is neither a folder nor a model on the hub with a " : " has no ";
    const bool may_mean_gguf = file_.empty() && options_.kind == Kind::language_model;
    fail(ErrorCode::not_found, model_, problem, name, " (HTTP 404)",
         may_mean_gguf ? "; a GGUF file is named as owner/model/FILE.gguf, or as owner/model:Q4_K_M" : "");
  }

  bool obtain(const std::string& commit, const std::string& name) {
    if (cache_.has(commit, name)) return true;
    if (cache_.lacks_for_good(commit, name)) return false;
    const RemoteFile file = remote_.look_up(commit, name);
    if (file.exists) {
      cache_.add(commit, name, file.etag, poll_, [&](const OpenFile& part) { download(file, part); });
    } else if (file.commit == commit) {
      cache_.record_missing(commit, name);
    }
    return file.exists;
  }

  void download(const RemoteFile& file, const OpenFile& part) {
    if (!file.size || std::cmp_greater(part.size(), *file.size)) empty(part);
    const bool resumes = part.size() > 0;
    download_with_retries(file, part);
    const auto found = [&](Hash hash) { return digest(hash, part.path(), poll_); };
    if (file.hashes.empty() || std::ranges::any_of(file.hashes, [&](Hash hash) { return found(hash) == file.etag; }))
      return;
    const std::string wrong = found(file.hashes.front());
    empty(part);
    // The fault may lie in what an earlier attempt left, as after a power cut.
    if (resumes) return download(file, part);
    fail(ErrorCode::unavailable, file.name, " arrived damaged: its hash is ", wrong, ", not ", file.etag);
  }

  // Tries again for as long as that gets further.
  void download_with_retries(const RemoteFile& file, const OpenFile& part) {
    std::size_t furthest = part.size();
    for (int fruitless = 0;;) {
      try {
        return download_rest(file, part);
      } catch (const Error& error) {
        if (part.size() <= furthest) ++fruitless;
        furthest = std::max(furthest, part.size());
        if (error.code() != ErrorCode::unavailable || fruitless == max_fruitless_attempts) throw;
      }
    }
  }

  void download_rest(const RemoteFile& file, const OpenFile& part) {
    auto size = static_cast<std::int64_t>(part.size());
    if (size == file.size) return;
    remote_.read(file, size, [&](std::int64_t offset, std::string_view bytes) {
      if (offset == 0) empty(part);
      size = offset + std::ssize(bytes);
      if (size > file.size.value_or(size)) {
        empty(part);
        fail(ErrorCode::unavailable, "it sent more of ", file.name, " than the size that it stated");
      }
      part.write(bytes);
      if (options_.on_progress) options_.on_progress({file.name, size, file.size.value_or(0)});
      poll_();
    });
    if (file.size && size != *file.size) {
      fail(ErrorCode::unavailable, "the hub sent ", size, " of the ", *file.size, " bytes of ", file.name);
    }
  }

  static void empty(const OpenFile& part) {
    if (ftruncate(part.descriptor(), 0) != 0 || lseek(part.descriptor(), 0, SEEK_SET) != 0)
      fail_on_file("write", part.path());
  }

  const std::string &model_, &file_, &quantization_;
  const ResolveOptions& options_;
  Poll poll_;
  Cache cache_;
  Remote remote_;
};

}  // namespace

std::string resolve(const std::string& name_or_path, const ResolveOptions& options) {
  if (is_folder(name_or_path)) return name_or_path;
  if (options.kind != Kind::language_model && (is_file(name_or_path) || !is_model_name(name_or_path))) {
    fail(ErrorCode::not_found, '"', name_or_path, "\" is neither a folder with a ", telltale_file(options.kind),
         " nor a name on the hub, such as owner/model");
  }
  if (is_file(name_or_path) && is_gguf(name_or_path)) return name_or_path;
  require(!is_file(name_or_path), name_or_path,
          " is a file: a model is the folder that holds config.json, a GGUF file, or a name on the hub");
  const Name name(name_or_path);
  if (name_or_path.ends_with(".gguf") && (name.file.empty() || !is_model_name(name.model))) {
    fail(ErrorCode::not_found, '"', name_or_path,
         "\" is neither a file nor a name on the hub, such as owner/model/FILE.gguf");
  }
  if (!is_model_name(name.model)) {
    fail(ErrorCode::not_found, '"', name_or_path, "\" is neither a folder nor a name on the hub, such as owner/model");
  }
  require(stays_inside(options.revision), '"', options.revision, "\" is not a branch, a tag or a commit");

  const Settings settings = Settings::from_environment();
  Resolver resolver(settings, name, options);
  try {
    if (!settings.offline.empty()) fail(ErrorCode::unavailable, settings.offline, " is set");
    return resolver.from_hub();
  } catch (const Error& error) {
    // A gated model that is in the cache also serves without its token.
    if (error.code() != ErrorCode::unavailable && error.code() != ErrorCode::not_found) throw;
    if (const auto folder = resolver.from_cache()) return *folder;
    if (error.code() == ErrorCode::not_found) throw;
    fail(ErrorCode::unavailable, name_or_path, " is not in the cache, and ", error.what());
  }
}

}  // namespace tegula::hub
