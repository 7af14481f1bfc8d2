# Its CMake package would bring in OpenSSL and zstd, which a proxy in front of the server does better.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

file(READ page/index.html page_html)
file(READ page/chat.js page_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/index.html page/chat.js)
file(CONFIGURE OUTPUT generated/serve_page.h @ONLY CONTENT [[
#pragma once
namespace tegula::serve {
inline constexpr const char* page_html = R"page(@page_html@)page";
inline constexpr const char* page_script = R"page(@page_script@)page";
}
]])

tegula_component(serve PUBLIC tegula_llm tegula_embed PRIVATE tegula_formats)
target_include_directories(tegula_serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
# It is long, and only moves bytes.
set_source_files_properties(http.cpp PROPERTIES COMPILE_OPTIONS -Og SKIP_PRECOMPILE_HEADERS ON)
