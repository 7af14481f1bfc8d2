cmake_minimum_required(VERSION 3.28)
project(Tegula VERSION 0.1.0 LANGUAGES CXX)

option(TEGULA_PYTHON "Build the Python binding" OFF)
option(TEGULA_TESTS "Build the C++ tests" OFF)
option(TEGULA_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

find_package(Threads REQUIRED)
include(Components)

# In order: a folder includes only those before it.
foreach(folder src/core src/lang src/codegen src/device src/kernels src/graph src/runtime src/tensor src/formats
               src/text src/llm src/hub src/export src/onnx src/embed src/serve cli examples)
  add_subdirectory(${folder})
endforeach()

# What a program links within this build. An installed Tegula has shared libraries under the same name.
add_library(tegula INTERFACE)
add_library(Tegula::tegula ALIAS tegula)
target_compile_features(tegula INTERFACE cxx_std_20)
target_link_libraries(tegula INTERFACE tegula_serve tegula_export tegula_llm tegula_embed tegula_onnx tegula_hub tegula_formats tegula_tensor)

if(TEGULA_PYTHON)
  add_subdirectory(python)
endif()

include(Libraries)
include(Install)

if(TEGULA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
