tegula_component(core PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
