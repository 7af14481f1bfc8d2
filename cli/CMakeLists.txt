find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)

add_executable(tegula_cli main.cpp commands.cpp devices.cpp download.cpp interrupt.cpp run.cpp)
set_target_properties(tegula_cli PROPERTIES OUTPUT_NAME tegula)
tegula_search_path(tegula_cli "")
target_compile_definitions(tegula_cli PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tegula_cli PRIVATE tegula_options Tegula::tegula CLI11::CLI11 indicators::indicators)
