tegula_test(formats tegula_formats)
