#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <random>
#include <thread>

#include "device/disk_cache.h"
#include "device/kernel_cache.h"
#include "device_support/fake_device.h"
#include "lang/ir.h"

namespace tegula::backend {
namespace {

namespace fs = std::filesystem;

struct Kernels : testing::Test {
  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
  KernelCache cache{device, 2};
  const ir::Kernel a{.hints = {.threads = 32}};
  const ir::Kernel b{.hints = {.threads = 64}};
  const ir::Kernel c{.hints = {.threads = 128}};
};

TEST_F(Kernels, KeepsThoseUsedLast) {
  const auto first = cache.get(a);
  EXPECT_NE(cache.get(b), first);
  cache.get(a);
  cache.get(c);
  EXPECT_EQ(cache.get(ir::Kernel(a)), first);
  EXPECT_EQ(cache.compilations(), 3);
  cache.get(b);
  EXPECT_EQ(cache.compilations(), 4);
}

TEST_F(Kernels, CompilesABatchSideBySide) {
  device->self.options.threads = 2;
  std::latch both(2);
  device->on_compile = [&](const ir::Kernel&) { both.arrive_and_wait(); };
  const auto compiled = cache.get(std::vector{&a, &a, &b});
  ASSERT_EQ(compiled.size(), 3);
  EXPECT_EQ(compiled[0], compiled[1]);
  EXPECT_EQ(compiled[2], cache.get(b));
  EXPECT_EQ(cache.compilations(), 2);
}

TEST_F(Kernels, ThreadsShareOneCompilation) {
  device->on_compile = [](const ir::Kernel&) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) thread = std::jthread([&] { EXPECT_NE(cache.get(a), nullptr); });
  threads.clear();
  EXPECT_EQ(cache.compilations(), 1);
}

TEST_F(Kernels, DoesNotRememberAFailure) {
  device->on_compile = [&](const ir::Kernel& kernel) { require(&kernel != &b, "no"); };
  EXPECT_STREQ(error_of([&] { cache.get(std::vector{&a, &b}); }).what(), "no");
  device->on_compile = nullptr;
  EXPECT_NE(cache.get(b), nullptr);
}

struct Disk : testing::Test {
  ~Disk() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder + "/kernels"), {}}; }

  std::string folder = str(testing::TempDir(), "tegula-cache-", std::random_device()());
  DiskCache cache{folder, 4000};
};

TEST_F(Disk, KeepsValuesBetweenRuns) {
  const std::string value("a\0b", 3);
  cache.store("key", value);
  EXPECT_EQ(DiskCache(folder).load("key"), value);
  EXPECT_EQ(cache.load("other"), std::nullopt);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Disk, DamageIsAMiss) {
  for (const int size : {0, 10, 34, 100, 5000}) {
    cache.store("key", "value");
    ASSERT_EQ(cache.load("key"), "value");
    fs::resize_file(files().front(), size);
    EXPECT_EQ(cache.load("key"), std::nullopt) << size;
  }
}

TEST_F(Disk, AFolderThatCannotBeWrittenIsAMiss) {
  std::ofstream(folder) << "a file is in the way";
  cache.store("key", "value");
  EXPECT_EQ(cache.load("key"), std::nullopt);
}

/// Runs `work` in a process of its own, and gives that process.
pid_t start_process(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

bool succeeds(pid_t process) {
  int status = 1;
  return waitpid(process, &status, 0) == process && status == 0;
}

TEST_F(Disk, AFullDiskKeepsTheOldEntryAndNoPartOfTheNew) {
  cache.store("key", "old");
  EXPECT_TRUE(succeeds(start_process([&] {
    const rlimit little{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &little);
    cache.store("key", std::string(1000, 'x'));
    return true;
  })));
  EXPECT_EQ(cache.load("key"), "old");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Disk, ProcessesShareAFolder) {
  // There are more keys than fit, so each process also removes what the other is reading.
  const auto churn = [&] {
    int hits = 0;
    for (int turn = 0; turn < 500; ++turn) {
      const std::string key = str(turn % 7);
      const std::string value(900, key[0]);
      cache.store(key, value);
      const std::optional<std::string> loaded = cache.load(key);
      if (loaded && loaded != value) return false;
      hits += loaded ? 1 : 0;
    }
    return hits > 0;
  };
  const pid_t other = start_process(churn);
  EXPECT_TRUE(churn());
  EXPECT_TRUE(succeeds(other));
}

TEST_F(Disk, AnEmptyFolderNameKeepsNothing) {
  DiskCache nowhere("");
  nowhere.store("key", "value");
  EXPECT_EQ(nowhere.load("key"), std::nullopt);
}

TEST_F(Disk, RemovesOnlyItsOwnOldestEntries) {
  const std::string value(900, 'x');
  for (const char* key : {"a", "b", "c", "d"}) cache.store(key, value);
  std::ofstream(folder + "/kernels/notes.txt") << "not an entry";
  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  cache.load("a");
  cache.store("e", value);
  EXPECT_EQ(cache.load("a"), value);
  EXPECT_EQ(cache.load("e"), value);
  EXPECT_EQ(files().size(), 4);
  EXPECT_TRUE(fs::exists(folder + "/kernels/notes.txt"));
}

}  // namespace
}  // namespace tegula::backend
