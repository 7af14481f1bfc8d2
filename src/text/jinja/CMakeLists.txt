find_package(nlohmann_json 3.11 CONFIG REQUIRED)

tegula_component(jinja INTERNAL PUBLIC tegula_core PRIVATE nlohmann_json::nlohmann_json utf8proc::utf8proc)
