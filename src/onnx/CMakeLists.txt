# upb is protobuf's small C runtime. It links statically, registers nothing, and leaves weights where they were read.
find_package(protobuf CONFIG REQUIRED)

file(GLOB site_packages ${CMAKE_PREFIX_PATH}/lib/python3*/site-packages)
find_path(TEGULA_ONNX_SCHEMA_DIR onnx.proto HINTS ${site_packages} PATH_SUFFIXES onnx REQUIRED
          DOC "The folder that holds ONNX's schema")
add_custom_command(OUTPUT onnx.upb.h onnx.upb_minitable.h onnx.upb_minitable.c
                   COMMAND protobuf::protoc -I${TEGULA_ONNX_SCHEMA_DIR} --upb_out=. --upb_minitable_out=.
                           --plugin=protoc-gen-upb=$<TARGET_FILE:protobuf::protoc-gen-upb>
                           --plugin=protoc-gen-upb_minitable=$<TARGET_FILE:protobuf::protoc-gen-upb_minitable> onnx.proto
                   DEPENDS ${TEGULA_ONNX_SCHEMA_DIR}/onnx.proto protobuf::protoc)
add_library(tegula_onnx_schema STATIC onnx.upb_minitable.c)
set_source_files_properties(onnx.upb_minitable.c PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -Wno-narrowing)
target_include_directories(tegula_onnx_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tegula_onnx_schema PUBLIC protobuf::libupb)

tegula_component(onnx PUBLIC tegula_tensor PRIVATE tegula_export tegula_formats tegula_onnx_schema)
file(GLOB operators CONFIGURE_DEPENDS operators/*.cpp)
target_sources(tegula_onnx PRIVATE ${operators})
