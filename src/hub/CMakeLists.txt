# Only their headers are used here. The libraries are loaded when a download needs them.
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

tegula_component(hub PUBLIC tegula_core PRIVATE tegula_formats)
target_include_directories(tegula_hub SYSTEM PRIVATE $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES>
                                                     ${OPENSSL_INCLUDE_DIR})
