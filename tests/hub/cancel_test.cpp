// Downloading is tested beside huggingface_hub, in tests/python/test_hub.py.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "core/text.h"
#include "formats/fixtures.h"
#include "tegula/hub.h"

namespace tegula {
namespace {

// Stands in for a hub that takes a connection and never answers.
class SilentHub : public testing::Test {
 protected:
  void SetUp() override {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    ASSERT_EQ(bind(socket_, reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(listen(socket_, 4), 0);
    ASSERT_EQ(getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size), 0);
    setenv("HF_ENDPOINT", str("http://127.0.0.1:", ntohs(address.sin_port)).c_str(), 1);
    setenv("HF_HUB_CACHE", cache_.path().c_str(), 1);
    setenv("HF_HUB_OFFLINE", "0", 1);
    setenv("HF_TOKEN", "unused", 1);
    setenv("no_proxy", "127.0.0.1", 1);
  }
  void TearDown() override { close(socket_); }

  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  ScratchFolder cache_;
};

TEST_F(SilentHub, AStopRequestEndsTheWait) {
  setenv("HF_HUB_ETAG_TIMEOUT", "60", 1);
  std::stop_source source;
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    source.request_stop();
  });
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(fails_with(ErrorCode::cancelled, "cancelled",
                         [&] { hub::resolve("owner/model", {.stop = source.get_token()}); }));
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(30));
}

TEST_F(SilentHub, TimesOutAsUnavailable) {
  setenv("HF_HUB_ETAG_TIMEOUT", "1", 1);
  EXPECT_TRUE(
      fails_with(ErrorCode::unavailable, "is not in the cache, and cannot reach", [] { hub::resolve("owner/model"); }));
}

}  // namespace
}  // namespace tegula
