find_package(hwy 1.2 REQUIRED)

tegula_component(cpu INTERNAL OWN_FLAGS PUBLIC tegula_lang tegula_device_support PRIVATE hwy::hwy Threads::Threads)

# This folder does a model's arithmetic, so it is optimised in every build. Tiles hold any dtype in the same bytes.
target_compile_options(tegula_cpu PRIVATE -O2 -fno-strict-aliasing -fno-math-errno -fno-trapping-math)
set_source_files_properties(loops.cpp ordering.cpp strided.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
