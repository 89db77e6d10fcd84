cmake_minimum_required(VERSION 3.25)
project(sharpcheck LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/sharpcheck/_built CACHE PATH "Where the libraries go")
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
set(CMAKE_SKIP_RPATH ON)
add_compile_options(-O1 -Wall -Wextra)

# Located without importing torch, which takes seconds.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_PACKAGE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# PyPI's torch has these in the package, and conda's has them in the environment.
find_path(C10_HEADERS c10/macros/Macros.h PATHS ${TORCH_PACKAGE}/include ${TORCH_PACKAGE}/../../../../include
  NO_DEFAULT_PATH NO_CACHE REQUIRED)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_PACKAGE}/include ${C10_HEADERS})
target_link_directories(libtorch INTERFACE ${TORCH_PACKAGE}/lib)
target_link_libraries(libtorch INTERFACE torch_cpu c10)

# Error messages name their source file, and must not name this machine's folders.
file(REAL_PATH ${C10_HEADERS}/c10 LINKED_HEADERS)  # An older conda package links to them, and the compiler follows.
cmake_path(GET LINKED_HEADERS PARENT_PATH LINKED_HEADERS)
add_compile_options(
  -ffile-prefix-map=${LINKED_HEADERS}/=
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/python/=
  -ffile-prefix-map=${TORCH_PACKAGE}/include/=
  -ffile-prefix-map=${C10_HEADERS}=)
add_link_options(-s)

add_subdirectory(python/sharpcheck/system/native)
add_subdirectory(python/sharpcheck/system/devices/native)
add_subdirectory(python/sharpcheck/capture/bridge/native)
