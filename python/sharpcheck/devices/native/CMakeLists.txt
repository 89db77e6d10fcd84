add_library(sharpcheck_devices SHARED
  adaptations.cpp
  cuda_kernels.cpp
  device_rules.cpp
  exports.cpp
  generator.cpp
  host_aliases.cpp
  host_kernel.cpp
  memory.cpp
  registration.cpp
  runtime.cpp)
target_link_libraries(sharpcheck_devices PRIVATE libtorch)
make_portable(sharpcheck_devices)

# Parsing libtorch's headers is most of the work, so do it once.
set_target_properties(sharpcheck_devices PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
