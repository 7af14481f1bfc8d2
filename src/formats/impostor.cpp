#include "formats/impostor.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "core/text.h"
#include "core/utf8.h"

namespace tegula {

void refuse_impostor(std::string_view content, std::string_view source) {
  if (content.empty()) fail(ErrorCode::invalid_file, source, " is empty");
  if (content.starts_with(utf8::byte_order_mark)) content.remove_prefix(utf8::byte_order_mark.size());

  std::string opening(utf8::trim_front(content.substr(0, impostor_prefix), utf8::is_space));
  std::ranges::transform(opening, opening.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (opening.starts_with("version https://git-lfs")) {
    fail(ErrorCode::invalid_file, source, " is a Git LFS pointer, not the file itself: run `git lfs pull` to fetch it");
  }
  for (const char* start : {"<!doctype html", "<html", "<head>", "<body"}) {
    if (!opening.starts_with(start)) continue;
    fail(ErrorCode::invalid_file, source, " is an HTML page, saved in place of the file: download it again");
  }
  for (const char* start :
       {"<?xml", R"({"error":)", "entry not found", "invalid username or password", "access to model "}) {
    if (!opening.starts_with(start)) continue;
    fail(ErrorCode::invalid_file, source,
         " is a server's error message, saved in place of the file: download it again");
  }
}

}  // namespace tegula
