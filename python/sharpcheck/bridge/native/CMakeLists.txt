Python_add_library(tensor_views MODULE tensor_views.cpp)
target_link_libraries(tensor_views PRIVATE libtorch torch_python)
make_portable(tensor_views)

# The stable ABI, so that one wheel serves Python 3.12 and later.
target_compile_definitions(tensor_views PRIVATE Py_LIMITED_API=0x030C0000)
