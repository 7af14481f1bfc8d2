# Only libcurl's header is used here. The library is loaded when a download needs it.
find_package(CURL REQUIRED)

tegula_component(hub PUBLIC tegula_core PRIVATE tegula_formats)
target_include_directories(tegula_hub SYSTEM PRIVATE $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES>)
