#include "device/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

#include "core/interrupt.h"
#include "core/lru_cache.h"
#include "core/process.h"
#include "lang/ir.h"

namespace tegula::backend {
namespace {

struct Entry {
  std::mutex compiling;
  std::shared_ptr<const Executable> executable;  // Null until it has compiled.
  std::atomic<bool> ready = false;
};

/// Runs `work` on up to `count` threads at once, this one among them.
void run_on_threads(std::size_t count, const std::function<void()>& work) {
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < count) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start do the work.
  }
  work();
}

}  // namespace

struct KernelCache::State {
  State(std::shared_ptr<Device> device, std::size_t capacity) : device(std::move(device)), entries(capacity) {}

  std::shared_ptr<Entry> find_or_add(std::string text) {
    const std::shared_ptr<Entry> found = entries.find(text);
    return found ? found : entries.insert(std::move(text), std::make_shared<Entry>());
  }

  void compile(Entry& entry, const ir::Kernel& kernel) {
    const std::scoped_lock lock(entry.compiling);
    if (entry.ready) return;
    ++compilations;
    entry.executable = device->compile(kernel);
    entry.ready = true;
  }

  std::size_t threads() const {
    const int wanted = device->identity().options.threads;
    return static_cast<std::size_t>(wanted > 0 ? wanted : core_count());
  }

  std::shared_ptr<Device> device;
  LruCache<Entry> entries;
  std::atomic<std::size_t> compilations = 0;
};

KernelCache::KernelCache(std::shared_ptr<Device> device, std::size_t capacity)
    : state_(std::make_unique<State>(std::move(device), capacity)) {}

KernelCache::~KernelCache() = default;

std::shared_ptr<const Executable> KernelCache::get(const ir::Kernel& kernel) {
  const std::shared_ptr<Entry> entry = state_->find_or_add(key(kernel));
  state_->compile(*entry, kernel);
  return entry->executable;
}

std::vector<std::shared_ptr<const Executable>> KernelCache::get(std::span<const ir::Kernel* const> kernels) {
  struct Job {
    Entry* entry;
    const ir::Kernel* kernel;
    std::exception_ptr failure;
  };

  std::vector<std::shared_ptr<Entry>> entries;
  std::vector<Job> jobs;
  for (const ir::Kernel* kernel : kernels) {
    Entry* entry = entries.emplace_back(state_->find_or_add(key(*kernel))).get();
    if (!entry->ready && std::ranges::find(jobs, entry, &Job::entry) == jobs.end()) jobs.push_back({entry, kernel});
  }

  std::atomic<std::size_t> next = 0;
  run_on_threads(jobs.size() > 1 ? std::min(jobs.size(), state_->threads()) : 1, [&] {
    for (std::size_t i = next++; i < jobs.size(); i = next++) {
      try {
        check_interrupt();
        state_->compile(*jobs[i].entry, *jobs[i].kernel);
      } catch (...) {
        next = jobs.size();
        jobs[i].failure = std::current_exception();
      }
    }
  });
  for (const Job& job : jobs) {
    if (job.failure) std::rethrow_exception(job.failure);
  }

  std::vector<std::shared_ptr<const Executable>> executables;
  executables.reserve(entries.size());
  for (const auto& entry : entries) executables.push_back(entry->executable);
  return executables;
}

std::string KernelCache::key(const ir::Kernel& kernel) const {
  std::string text = ir::to_string(kernel);
  if (state_->device->identity().options.checked) {
    ir::walk(kernel.body, [&](const ir::Op& op) { text += ir::to_string(op.location); });
  }
  return text;
}

std::size_t KernelCache::compilations() const { return state_->compilations; }

}  // namespace tegula::backend
