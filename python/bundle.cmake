# Copies the libraries that MODULE needs into FOLDER, but for those that every Linux system has.
file(GET_RUNTIME_DEPENDENCIES MODULES ${MODULE} RESOLVED_DEPENDENCIES_VAR libraries
     CONFLICTING_DEPENDENCIES_PREFIX conflicting
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
file(MAKE_DIRECTORY ${FOLDER})
foreach(library ${libraries})
  get_filename_component(name ${library} NAME)
  file(COPY_FILE ${library} ${FOLDER}/${name} ONLY_IF_DIFFERENT)
endforeach()
