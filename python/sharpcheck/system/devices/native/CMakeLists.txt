add_library(sharpcheck_devices SHARED
  adaptations.cpp
  attention.cpp
  conversions.cpp
  cuda_kernels.cpp
  cudnn_rnn.cpp
  device_rules.cpp
  dtype_rules.cpp
  exports.cpp
  fused_graph.cpp
  generator.cpp
  host_aliases.cpp
  host_kernel.cpp
  memory.cpp
  portable_draws.cpp
  registration.cpp
  runtime.cpp)
target_link_libraries(sharpcheck_devices PRIVATE libtorch)
make_portable(sharpcheck_devices)

# Parsing libtorch's headers is most of the work, so do it once.
set_target_properties(sharpcheck_devices PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# An empty library with the name of TorchSharp's, so that the next one depends on whichever build is loaded by then.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(LibTorchSharp SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(LibTorchSharp PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(sharpcheck_pointers SHARED device_pointers.cpp)
target_link_libraries(sharpcheck_pointers PRIVATE
  -Wl,--push-state,--no-as-needed LibTorchSharp -Wl,--pop-state ${CMAKE_DL_LIBS} pthread)
make_portable(sharpcheck_pointers)
