tegula_component(jinja INTERNAL PUBLIC tegula_core)
