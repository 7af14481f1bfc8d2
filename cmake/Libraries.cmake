# The shared libraries that are installed. They are linked from the components' objects, so nothing is compiled twice.

set(linker_inputs ${PROJECT_BINARY_DIR}/cmake)
file(MAKE_DIRECTORY ${linker_inputs})

file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
set(exports ${linker_inputs}/exports.map)
add_custom_command(OUTPUT ${exports} DEPENDS ${public_headers} ${CMAKE_CURRENT_LIST_DIR}/exports.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DHEADERS=${public_headers}" -DOUTPUT=${exports}
                           -P ${CMAKE_CURRENT_LIST_DIR}/exports.cmake)

# The application's libstdc++ may be older than ours, so each library has a private copy. Memory and exceptions pass
# between them, though, so the parts that allocate and throw are left to the application's.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
                OUTPUT_VARIABLE libstdcxx OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${CMAKE_AR} t ${libstdcxx} OUTPUT_VARIABLE members)
string(REPLACE "\n" ";" members "${members}")
list(FILTER members INCLUDE REGEX "^(new_|del_|eh_(alloc|globals|throw))")
set(private_libstdcxx ${linker_inputs}/libstdc++_private.a)
add_custom_command(OUTPUT ${private_libstdcxx} DEPENDS ${libstdcxx}
                   COMMAND ${CMAKE_COMMAND} -E copy ${libstdcxx} ${private_libstdcxx}
                   COMMAND ${CMAKE_AR} d ${private_libstdcxx} ${members})
add_custom_target(tegula_linker_inputs DEPENDS ${exports} ${private_libstdcxx})

# tegula_library(NAME FILE COMPONENTS components... LINK libraries...)
# Makes libFILE.so, which is installed as Tegula::NAME, of all that the components define and the public headers declare.
function(tegula_library name file)
  cmake_parse_arguments(PARSE_ARGV 2 library "" "" "COMPONENTS;LINK")
  list(TRANSFORM library_COMPONENTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  set(target tegula_shared_${name})
  add_library(${target} SHARED ${objects})
  add_dependencies(${target} tegula_linker_inputs ${library_COMPONENTS})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${file} LINK_DEPENDS ${exports}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  tegula_search_path(${target} $ORIGIN)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_libraries(${target} PRIVATE ${library_LINK})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--exclude-libs,ALL
                                        LINKER:--no-undefined,--as-needed,-Bsymbolic-functions)
  target_link_libraries(tegula_shared INTERFACE ${target})
endfunction()

add_library(tegula_shared INTERFACE)
set_target_properties(tegula_shared PROPERTIES EXPORT_NAME tegula)
# After all else on the command line, as the compiler's own would be.
string(APPEND CMAKE_CXX_CREATE_SHARED_LIBRARY " ${private_libstdcxx}")

get_property(core GLOBAL PROPERTY TEGULA_VISIBLE_COMPONENTS)
list(REMOVE_ITEM core tegula_onnx tegula_embed tegula_hub tegula_serve)
tegula_library(core tegula COMPONENTS ${core} LINK ${core})

# The others reach tensors through the public interface alone. Beyond it they get only copies of helpers that keep no
# state, so the use of any other private function fails to link. The core comes again after them, for what they need.
set(helpers $<TARGET_FILE:tegula_formats> $<TARGET_FILE:tegula_core> $<TARGET_FILE:tegula_shared_core> Threads::Threads
            ${CMAKE_DL_LIBS})
set(within_onnx tegula_embed)
foreach(name onnx hub serve)
  tegula_library(${name} tegula_${name} COMPONENTS tegula_${name} ${within_${name}} LINK tegula_shared_core ${helpers})
  target_link_libraries(tegula_shared_${name} INTERFACE tegula_shared_core)
endforeach()
target_link_libraries(tegula_shared_onnx PRIVATE tegula_onnx_schema)
target_link_libraries(tegula_shared_serve PUBLIC tegula_shared_onnx)

add_custom_target(tegula_libraries DEPENDS tegula_shared_core tegula_shared_onnx tegula_shared_hub tegula_shared_serve)
