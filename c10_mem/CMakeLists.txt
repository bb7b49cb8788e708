file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(opmem_c10_mem SHARED ${sources})
opmem_library(opmem_c10_mem c10_mem)
opmem_public_headers(opmem_c10_mem)
target_link_libraries(opmem_c10_mem PRIVATE opmem_fmt opmem_robin_map Threads::Threads)

if(OPMEM_WITH_CUDA AND CUDAToolkit_FOUND)
  add_library(opmem_cuda SHARED cuda/cuda_allocator.cpp)
  opmem_library(opmem_cuda cuda)
  # The static runtime, so that the library loads on a machine without CUDA.
  target_link_libraries(opmem_cuda PUBLIC opmem::c10_mem PRIVATE opmem_fmt CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()
