add_library(tegula_options INTERFACE)
# Designated initialisers leave the other options at their defaults on purpose.
target_compile_options(tegula_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                                $<$<BOOL:${TEGULA_WERROR}>:-Werror>)
# The toolchain's libstdc++ is newer than most systems'. Libraries.cmake sees to that for the shared libraries.
target_link_options(tegula_options INTERFACE
                    "$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>>:-static-libstdc++;-static-libgcc>")

# tegula_component(NAME [INTERNAL] [OWN_FLAGS] [PUBLIC libraries...] [PRIVATE libraries...])
# Makes the library tegula_NAME of the sources in the calling folder. An INTERNAL one defines nothing that the public
# headers declare. The symbols of the others stay visible, and the installed libraries choose among them. One with
# OWN_FLAGS cannot share the precompiled headers.
function(tegula_component name)
  cmake_parse_arguments(PARSE_ARGV 1 component "INTERNAL;OWN_FLAGS" "" "")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(tegula_${name} STATIC ${sources})
  target_include_directories(tegula_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tegula_${name} PRIVATE tegula_options Threads::Threads ${component_UNPARSED_ARGUMENTS})
  # Parsing these once saves about a quarter of the build.
  if(name STREQUAL "core")
    target_precompile_headers(tegula_core PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <mutex>
                              <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>)
  elseif(NOT component_OWN_FLAGS)
    target_precompile_headers(tegula_${name} REUSE_FROM tegula_core)
  endif()
  if(NOT component_INTERNAL)
    set_target_properties(tegula_${name} PROPERTIES CXX_VISIBILITY_PRESET default)
    target_compile_options(tegula_${name} PRIVATE -fno-semantic-interposition)
    set_property(GLOBAL APPEND PROPERTY TEGULA_VISIBLE_COMPONENTS tegula_${name})
  endif()
endfunction()

# Has an installed target look for libraries in `folder`, in the build tree too. Left to itself, CMake pads that path
# with an empty entry, which the loader takes for the current folder.
function(tegula_search_path target folder)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${folder}"
                                             INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# tegula_test(NAME libraries... [SHARDS count])
# Makes the GoogleTest program test_NAME of the sources in the calling folder. CTest runs its shards side by side.
function(tegula_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" SHARDS "")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE tegula_options GTest::gtest_main ${test_UNPARSED_ARGUMENTS})
  # Optimising a test's own code would take longer than running it.
  target_compile_options(test_${name} PRIVATE $<$<CONFIG:Release>:-Og>)
  if(NOT test_SHARDS)
    add_test(NAME ${name} COMMAND test_${name})
    return()
  endif()
  foreach(shard RANGE 1 ${test_SHARDS})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${name}_${shard} COMMAND test_${name})
    set_tests_properties(${name}_${shard} PROPERTIES COST 1
                         ENVIRONMENT "GTEST_TOTAL_SHARDS=${test_SHARDS};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()
