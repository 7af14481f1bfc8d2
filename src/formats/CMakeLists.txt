find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)

tegula_component(formats PUBLIC tegula_core tegula_tensor
                 PRIVATE nlohmann_json::nlohmann_json libdeflate::libdeflate_shared)

# Every weight of a quantised model passes through it.
set_source_files_properties(gguf_blocks.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
