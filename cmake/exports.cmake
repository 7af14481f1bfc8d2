# Writes to OUTPUT a linker's version script that exports what HEADERS declare, so that they need no marks.
# It goes by names alone. tests/python/test_install.py compares the result with what a compiler finds there.
cmake_minimum_required(VERSION 3.28)

# tegula::lang gives 6tegula4lang.
function(mangle name result)
  set(mangled "")
  string(REPLACE "::" ";" parts ${name})
  foreach(part ${parts})
    string(LENGTH ${part} length)
    string(APPEND mangled ${length}${part})
  endforeach()
  set(${result} ${mangled} PARENT_SCOPE)
endfunction()

# Adds the functions of `scope` whose mangled names go on with `rest`. Those of a class may be const.
function(add_functions scope rest)
  list(APPEND patterns _ZN${scope}${rest})
  if(scope IN_LIST classes)
    list(APPEND patterns _ZNK${scope}${rest})
  endif()
  set(patterns ${patterns} PARENT_SCOPE)
endfunction()

set(name "[A-Za-z_][A-Za-z0-9_]*")
set(opening "(namespace|class|struct) (${name}(::${name})*)( final)?( : [^;{]*)? {")
foreach(header ${HEADERS})
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*|\"[^\"\n]*\"|[][]" "" text "${text}")
  string(REGEX MATCHALL "${opening}|[{}]|${name}\\(" tokens "${text}")

  # A part for each open brace: a mangled name, or "-" where nothing is declared, as in a function's body.
  set(parts "")
  foreach(token ${tokens})
    list(JOIN parts "" scope)
    if(token STREQUAL "}")
      list(POP_BACK parts)
    elseif(token MATCHES "{$" AND (token STREQUAL "{" OR "-" IN_LIST parts))
      list(APPEND parts -)
    elseif(token MATCHES "${opening}")
      mangle(${CMAKE_MATCH_2} part)
      list(APPEND parts ${part})
      if(NOT CMAKE_MATCH_1 STREQUAL "namespace")
        list(APPEND classes ${scope}${part})
        list(APPEND patterns "_ZT[ISV]N${scope}${part}E")  # Its type information and its virtual table.
      endif()
      add_functions(${scope}${part} "[a-zCD]*")  # Operators, constructors and destructors.
    elseif(parts AND NOT "-" IN_LIST parts)
      string(REPLACE "(" "" function ${token})
      mangle(${function} part)
      add_functions(${scope} "${part}[BE]*")
    endif()
  endforeach()
endforeach()

list(REMOVE_DUPLICATES patterns)
list(JOIN patterns ";\n    " patterns)
file(WRITE ${OUTPUT} "{\n  global:\n    ${patterns};\n  local: *;\n};\n")
