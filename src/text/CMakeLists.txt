find_package(PCRE2 10.40 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(utf8proc CONFIG REQUIRED)

add_subdirectory(jinja)
tegula_component(text PUBLIC tegula_core PRIVATE tegula_formats tegula_jinja PCRE2::8BIT utf8proc::utf8proc)

file(GLOB nested_sources CONFIGURE_DEPENDS grammar/*.cpp reply/*.cpp)
target_sources(tegula_text PRIVATE ${nested_sources})
