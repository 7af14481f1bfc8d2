tegula_test(hub tegula_hub)
