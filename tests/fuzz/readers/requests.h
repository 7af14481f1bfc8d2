// The fuzzer's targets for what a server reads from its clients. They may refuse it, but only as a client's fault.
#pragma once

#include <string_view>

namespace tegula {

void read_request(std::string_view input);
/// These also take a walk through the grammar.
void read_schema(std::string_view input);
void read_regex(std::string_view input);

}  // namespace tegula
