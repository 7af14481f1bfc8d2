# Runs the CPU's atomics under ThreadSanitizer. Only the files that touch what threads share are compiled again for it;
# the linker then prefers them to the library's.
set(shared_files access.cpp atomic.cpp cpu_device.cpp strided.cpp thread_pool.cpp)
list(TRANSFORM shared_files PREPEND ${PROJECT_SOURCE_DIR}/src/device/cpu/)

find_package(hwy REQUIRED)
tegula_test(races tegula_cpu tegula_lang hwy::hwy)
target_sources(test_races PRIVATE ${shared_files})
target_compile_options(test_races PRIVATE -fsanitize=thread -O0 -g1)
target_link_options(test_races PRIVATE -fsanitize=thread)
set_target_properties(test_races PROPERTIES ENABLE_EXPORTS ON)
