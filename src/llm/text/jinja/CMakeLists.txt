tegula_component(jinja PUBLIC tegula_core)
