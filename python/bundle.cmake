# Copies the libraries that MODULE needs into FOLDER.
cmake_minimum_required(VERSION 3.28)
include(${CMAKE_CURRENT_LIST_DIR}/../cmake/Bundle.cmake)

tegula_needed_libraries(${MODULE} libraries)
file(MAKE_DIRECTORY ${FOLDER})
foreach(library ${libraries})
  get_filename_component(name ${library} NAME)
  file(COPY_FILE ${library} ${FOLDER}/${name} ONLY_IF_DIFFERENT)
endforeach()
