# Functions for scripts that put our binaries together with the libraries that they need.

# The libraries that `binary` needs, but for those that the system has.
function(tegula_needed_libraries binary result)
  file(GET_RUNTIME_DEPENDENCIES MODULES ${binary} RESOLVED_DEPENDENCIES_VAR libraries
       CONFLICTING_DEPENDENCIES_PREFIX conflicting
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so"
       POST_EXCLUDE_REGEXES "^(/usr)?/lib")
  set(${result} ${libraries} PARENT_SCOPE)
endfunction()

# tegula_bundle(PROGRAM FOLDER binaries...)
# Installs in FOLDER the libraries that PROGRAM needs, and points the installed binaries there by relative paths. Each
# library's name gains a hash, or the loader would take any other version that the process has loaded.
function(tegula_bundle program folder)
  if(NOT TEGULA_PATCHELF)
    message(FATAL_ERROR "Installing Tegula needs patchelf. Install it, and configure again.")
  endif()
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${prefix})

  tegula_needed_libraries(${program} libraries)
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} library)
    file(SHA256 ${library} hash)
    string(SUBSTRING ${hash} 0 8 hash)
    string(REPLACE .so -${hash}.so unique ${name})
    file(INSTALL DESTINATION ${folder} TYPE PROGRAM RENAME ${unique} FILES ${library})
    execute_process(COMMAND ${TEGULA_PATCHELF} --set-soname ${unique} $ENV{DESTDIR}${folder}/${unique}
                    COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND renames --replace-needed ${name} ${unique})
    tegula_needed_libraries(${library} needs)
    if(needs)
      list(APPEND dependents ${folder}/${unique})
    endif()
  endforeach()

  foreach(binary ${ARGN} ${dependents})
    cmake_path(ABSOLUTE_PATH binary BASE_DIRECTORY ${prefix})
    cmake_path(GET binary PARENT_PATH origin)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${origin} OUTPUT_VARIABLE relative)
    foreach(edit "--set-rpath;$ORIGIN:$ORIGIN/${relative}" "${renames}")
      execute_process(COMMAND ${TEGULA_PATCHELF} ${edit} $ENV{DESTDIR}${binary} COMMAND_ERROR_IS_FATAL ANY)
    endforeach()
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
