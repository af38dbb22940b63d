# find_package(mxnet) gives the target mxnet::mxnet.
get_filename_component(mxnet_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET mxnet::mxnet)
  add_library(mxnet::mxnet SHARED IMPORTED)
  set_target_properties(mxnet::mxnet PROPERTIES
    IMPORTED_LOCATION "${mxnet_PREFIX}/lib/libmxnet${CMAKE_SHARED_LIBRARY_SUFFIX}"
    INTERFACE_INCLUDE_DIRECTORIES "${mxnet_PREFIX}/include")
  if(WIN32)
    set_target_properties(mxnet::mxnet PROPERTIES IMPORTED_IMPLIB "${mxnet_PREFIX}/lib/libmxnet.lib")
  elseif(APPLE)
    set_target_properties(mxnet::mxnet PROPERTIES IMPORTED_SONAME @rpath/libmxnet.dylib)
  else()
    set_target_properties(mxnet::mxnet PROPERTIES IMPORTED_SONAME libmxnet.so)
  endif()
endif()
