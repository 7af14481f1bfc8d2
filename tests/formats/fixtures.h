#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/file.h"
#include "tegula/error.h"

namespace tegula {

class ScratchFolder {
 public:
  ScratchFolder() : path_(testing::TempDir() + "tegula é XXXXXX") { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  /// Returns the file's path.
  std::string write(std::string_view name, std::string_view content) const {
    const OpenFile file(join_path(path_, name), O_WRONLY | O_CREAT | O_TRUNC);
    file.write(content);
    return file.path();
  }

 private:
  std::string path_;
};

testing::AssertionResult fails_with(ErrorCode code, std::string_view part, const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(part) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "no error; expected " << part;
}

}  // namespace tegula
