cmake_minimum_required(VERSION 3.18)
project(host CXX)

find_package(jaxshim 0.1 REQUIRED)
find_package(Threads REQUIRED)

foreach(kind jaxshim static)
  add_executable(with_${kind} host.cpp)
  target_compile_options(with_${kind} PRIVATE -Wall -Wextra -Wpedantic -Werror)
  target_link_libraries(with_${kind} jaxshim::${kind} Threads::Threads ${LAPACK})
endforeach()
