Python_add_library(
  tensor_views MODULE module.cpp admission.cpp comparing.cpp data_parallel.cpp deferring.cpp elements.cpp
  event_reader.cpp generators.cpp listening.cpp outline.cpp pairs.cpp recipe.cpp repeating.cpp sharing.cpp tally.cpp
  tensor_views.cpp)
target_link_libraries(tensor_views PRIVATE libtorch torch_python)
set_target_properties(tensor_views PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Every call of the program passes through here, and the loops over elements must be vectorised.
target_compile_options(tensor_views PRIVATE -O2 -fopenmp-simd)
make_portable(tensor_views)

# The stable ABI, so that one wheel serves Python 3.12 and later.
target_compile_definitions(tensor_views PRIVATE Py_LIMITED_API=0x030C0000)
