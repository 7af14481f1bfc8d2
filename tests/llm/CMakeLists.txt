tegula_test(llm tegula_llm)
