tegula_test(core tegula_core)
