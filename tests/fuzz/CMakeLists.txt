option(TEGULA_FUZZ "Build fuzz_readers, with Clang" OFF)

# Nothing builds this. It gives the linter the file's flags.
add_library(fuzz_readers_lint OBJECT EXCLUDE_FROM_ALL readers/readers.cpp readers/requests.cpp)
target_include_directories(fuzz_readers_lint PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_readers_lint PRIVATE tegula_options tegula_core)

if(NOT TEGULA_FUZZ)
  return()
endif()

# libFuzzer needs Clang. It compiles the readers a second time, with sanitizers, and those objects stand in for the
# libraries' own. All else is linked as the usual compiler built it.
find_program(TEGULA_CLANG clang REQUIRED)
set(source ${PROJECT_SOURCE_DIR}/src)
file(GLOB sources CONFIGURE_DEPENDS readers/*.cpp ${source}/core/utf8.cpp ${source}/formats/*.cpp
     ${source}/llm/*config.cpp ${source}/llm/settings.cpp ${source}/llm/checkpoint.cpp ${source}/llm/layers/rope.cpp
     ${source}/llm/quantization.cpp ${source}/llm/models/*.cpp ${source}/text/*.cpp ${source}/text/jinja/*.cpp ${source}/onnx/*.cpp
     ${source}/onnx/operators/*.cpp ${source}/text/grammar/*.cpp ${source}/serve/request.cpp)
set(includes "$<TARGET_PROPERTY:tegula_onnx,INCLUDE_DIRECTORIES>;$<TARGET_PROPERTY:tegula_text,INCLUDE_DIRECTORIES>")

foreach(file ${sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${file})
  string(REPLACE / _ object ${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${file} DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM
                     COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${TEGULA_CLANG} -std=c++20 -O1 -gline-tables-only -fPIC
                             -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr,function
                             -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS "-I$<JOIN:${includes},;-I>"
                             -MD -MF ${object}.d -c ${file} -o ${object})
  list(APPEND objects ${object})
endforeach()

execute_process(COMMAND ${TEGULA_CLANG} -print-resource-dir OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE)
foreach(runtime fuzzer asan_static asan asan_cxx)
  list(APPEND runtimes ${resources}/lib/linux/libclang_rt.${runtime}-${CMAKE_SYSTEM_PROCESSOR}.a)
endforeach()

add_executable(fuzz_readers EXCLUDE_FROM_ALL ${objects})
set_target_properties(fuzz_readers PROPERTIES LINKER_LANGUAGE CXX ENABLE_EXPORTS ON)
target_link_libraries(fuzz_readers PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${runtimes}>" tegula_llm tegula_onnx
                                           tegula_formats rt ${CMAKE_DL_LIBS})
target_link_options(fuzz_readers PRIVATE LINKER:--allow-multiple-definition)
