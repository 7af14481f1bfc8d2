tegula_test(lang tegula_lang)
