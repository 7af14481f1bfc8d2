#include "hub/sha256.h"

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "core/file.h"
#include "core/shared_library.h"
#include "core/text.h"
#include "hub/http.h"

namespace tegula::hub {
namespace {

constexpr std::size_t bytes_between_polls = 64 << 20;

// As a rule libcurl has loaded it already.
SharedLibrary open_libcrypto() {
  try {
    return SharedLibrary(std::to_array<std::string>({"libcrypto.so.3", "libcrypto.so.1.1"}));
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, "checking a download needs OpenSSL, which is not installed: ", error.what());
  }
}

struct Crypto {
  Crypto() {
    const SharedLibrary library = open_libcrypto();
    library.bind(create, "EVP_MD_CTX_new");
    library.bind(destroy, "EVP_MD_CTX_free");
    library.bind(algorithm, "EVP_sha256");
    library.bind(start, "EVP_DigestInit");
    library.bind(update, "EVP_DigestUpdate");
    library.bind(finish, "EVP_DigestFinal");
  }

  decltype(&EVP_MD_CTX_new) create = nullptr;
  decltype(&EVP_MD_CTX_free) destroy = nullptr;
  decltype(&EVP_sha256) algorithm = nullptr;
  decltype(&EVP_DigestInit) start = nullptr;
  decltype(&EVP_DigestUpdate) update = nullptr;
  decltype(&EVP_DigestFinal) finish = nullptr;
};

}  // namespace

std::string sha256(const std::string& path, const std::stop_token& stop) {
  static const Crypto crypto;
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail(ErrorCode::internal, "OpenSSL cannot compute the SHA-256 of ", path);
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(crypto.destroy)> context(crypto.create(), crypto.destroy);
  check(context != nullptr && crypto.start(context.get(), crypto.algorithm()) == 1);

  const MappedFile file(path);
  for (std::size_t at = 0; at < file.text().size(); at += bytes_between_polls) {
    throw_if_stopped(stop);
    const std::string_view piece = file.text().substr(at, bytes_between_polls);
    check(crypto.update(context.get(), piece.data(), piece.size()) == 1);
  }
  std::array<unsigned char, 32> digest{};
  check(crypto.finish(context.get(), digest.data(), nullptr) == 1);

  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : digest) text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

}  // namespace tegula::hub
