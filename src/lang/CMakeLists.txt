tegula_component(lang PUBLIC tegula_core)
