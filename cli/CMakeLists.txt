find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)

add_executable(tegula_cli main.cpp chat.cpp commands.cpp devices.cpp download.cpp interrupt.cpp line_editor.cpp
                          perplexity.cpp run.cpp serve.cpp)
set_target_properties(tegula_cli PROPERTIES OUTPUT_NAME tegula)
tegula_search_path(tegula_cli "")
target_compile_definitions(tegula_cli PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
target_include_directories(tegula_cli SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(tegula_cli PRIVATE tegula_options Tegula::tegula CLI11::CLI11 indicators::indicators
                                         ${EDIT_LIBRARY})
