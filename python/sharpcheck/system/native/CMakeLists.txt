add_library(older_libstdcxx OBJECT older_libstdcxx.cpp)
set_target_properties(older_libstdcxx PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Our libraries bind to the libtorch that is already loaded. conda's compiler adds a search path whatever it is told.
function(make_portable target)
  target_link_libraries(${target} PRIVATE older_libstdcxx)
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:${target}> -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/remove_rpath.cmake)
endfunction()
