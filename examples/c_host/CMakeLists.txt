cmake_minimum_required(VERSION 3.18)
project(normals C)

find_package(jaxshim 0.1 REQUIRED)
find_package(LAPACK REQUIRED)

add_executable(normals normals.c)
target_link_libraries(normals jaxshim::jaxshim LAPACK::LAPACK m)
