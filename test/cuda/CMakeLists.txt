if(NOT TARGET opmem::cuda)
  if(OPMEM_WITH_CUDA AND DEFINED ENV{CI})
    message(FATAL_ERROR "The CUDA tests need the CUDA Toolkit's headers")
  endif()
  message(STATUS "No CUDA Toolkit: the CUDA tests are not built")
  return()
endif()

# The doubles have the real libraries' names, so the product finds them as it would the real ones.
add_library(cuda_double SHARED double/runtime.cpp)
target_include_directories(cuda_double SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
add_library(nvml_double SHARED double/nvml.cpp)
target_link_libraries(nvml_double PRIVATE cuda_double)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda)
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml)
set_target_properties(cuda_double nvml_double PROPERTIES SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY double)

# One set of sources, for the double and for the real runtime.
add_library(cuda_tests OBJECT cuda_test.cpp random_load_test.cpp)
opmem_warnings(cuda_tests)
target_compile_options(cuda_tests PRIVATE -O0)
target_include_directories(cuda_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_tests PUBLIC opmem_test_main opmem::profiler)

opmem_test(cuda_double_test SOURCES double/faults_test.cpp ${PROJECT_SOURCE_DIR}/c10_mem/cuda/cuda_allocator.cpp
  LINK cuda_tests opmem_test_main cuda_double opmem_fmt)
add_dependencies(cuda_double_test nvml_double)
set_tests_properties(cuda_double_test PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/double)

add_executable(needs_gpu needs_gpu.cpp)
target_link_libraries(needs_gpu PRIVATE opmem::cuda CUDA::cudart_static)
opmem_test(cuda_gpu_test LAUNCHER needs_gpu LINK cuda_tests opmem_test_main opmem::cuda CUDA::cudart_static)
add_dependencies(cuda_gpu_test needs_gpu)
set_tests_properties(cuda_gpu_test PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
