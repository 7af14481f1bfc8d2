tegula_component(llm PUBLIC tegula_tensor tegula_text PRIVATE tegula_formats)
