cmake_minimum_required(VERSION 3.25)
project(sharpcheck LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/sharpcheck/_built)
add_compile_options(-O1 -Wall -Wextra -Werror)

# Located without importing torch, which takes seconds.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_PACKAGE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_PACKAGE}/include)
target_link_directories(libtorch INTERFACE ${TORCH_PACKAGE}/lib)
target_link_libraries(libtorch INTERFACE torch_cpu c10)

add_subdirectory(python/sharpcheck/devices/native)
add_subdirectory(python/sharpcheck/bridge/native)
