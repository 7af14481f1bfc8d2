#include "hub/digest.h"

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "core/file_bytes.h"
#include "core/shared_library.h"
#include "core/text.h"

namespace tegula::hub {
namespace {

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
    library.bind(sha1, "EVP_sha1");
    library.bind(sha256, "EVP_sha256");
    library.bind(start, "EVP_DigestInit");
    library.bind(update, "EVP_DigestUpdate");
    library.bind(finish, "EVP_DigestFinal");
  }

  decltype(&EVP_MD_CTX_new) create = nullptr;
  decltype(&EVP_MD_CTX_free) destroy = nullptr;
  decltype(&EVP_sha1) sha1 = nullptr;
  decltype(&EVP_sha256) sha256 = nullptr;
  decltype(&EVP_DigestInit) start = nullptr;
  decltype(&EVP_DigestUpdate) update = nullptr;
  decltype(&EVP_DigestFinal) finish = nullptr;
};

}  // namespace

std::string digest(Hash hash, const std::string& path, const Poll& poll) {
  static const Crypto crypto;
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail(ErrorCode::internal, "OpenSSL cannot compute the hash of ", path);
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(crypto.destroy)> context(crypto.create(), crypto.destroy);
  check(context != nullptr && crypto.start(context.get(), hash == Hash::sha256 ? crypto.sha256() : crypto.sha1()) == 1);

  const FileBytes file(path);
  const std::string header = hash == Hash::git_blob ? str("blob ", file.size(), '\0') : "";
  check(crypto.update(context.get(), header.data(), header.size()) == 1);
  file.for_each_piece([&](std::span<const std::byte> piece) {
    poll();
    check(crypto.update(context.get(), piece.data(), piece.size()) == 1);
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(crypto.finish(context.get(), bytes.data(), &size) == 1);

  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : std::span(bytes).first(size)) text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

}  // namespace tegula::hub
