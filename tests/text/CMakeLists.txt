tegula_test(text tegula_text)
