// A chat in the terminal: each line that you type gets a streamed reply.
//
//   example_chat [MODEL]
#include <exception>
#include <iostream>
#include <string>

#include "tegula/hub.h"
#include "tegula/llm.h"

namespace tg = tegula;

int main(int argc, char** argv) try {
  const std::string folder = tg::hub::resolve(argc > 1 ? argv[1] : "HuggingFaceTB/SmolLM2-135M-Instruct");
  // The session keeps the conversation and its KV cache, so each turn reads only what is new.
  tg::llm::Session session(tg::llm::load(folder));

  for (std::string line; std::cout << "> " && std::getline(std::cin, line);) {
    if (line.empty()) continue;
    for (const std::string& text : session.chat(line, {.max_tokens = 256})) std::cout << text << std::flush;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
