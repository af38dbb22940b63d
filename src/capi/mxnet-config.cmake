# find_package(mxnet) gives the target mxnet::mxnet.
get_filename_component(mxnet_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET mxnet::mxnet)
  add_library(mxnet::mxnet SHARED IMPORTED)
  set_target_properties(mxnet::mxnet PROPERTIES
    IMPORTED_LOCATION "${mxnet_PREFIX}/lib/libmxnet.so"
    IMPORTED_SONAME libmxnet.so
    INTERFACE_INCLUDE_DIRECTORIES "${mxnet_PREFIX}/include")
endif()
