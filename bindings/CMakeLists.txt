# The PyTorch adapter is installed as source, and compiled against the user's torch.
install(DIRECTORY torch libtorch DESTINATION ${CMAKE_INSTALL_DATADIR}/opmem)
install(FILES python/site/sitecustomize.py DESTINATION ${CMAKE_INSTALL_DATADIR}/opmem/site)
set_property(GLOBAL PROPERTY OPMEM_TORCH_SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/torch)
include(${PROJECT_SOURCE_DIR}/cmake/opmem-torch.cmake)

# What `opmem run --heap` preloads.
file(GLOB sources CONFIGURE_DEPENDS heap/*.cpp)
add_library(opmem_heap MODULE ${sources})
opmem_warnings(opmem_heap)
opmem_join_folders(opmem_heap ${sources})
target_compile_options(opmem_heap PRIVATE -fno-builtin)
target_link_libraries(opmem_heap PRIVATE opmem::profiler Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(opmem_heap PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS opmem_heap DESTINATION ${CMAKE_INSTALL_LIBDIR})

# What `opmem run` preloads where there is a GPU. It needs only the C library, so that it cannot
# replace a program's own libstdc++.
file(GLOB sources CONFIGURE_DEPENDS cuda_calls/*.cpp)
add_library(opmem_cuda_calls MODULE ${sources})
opmem_warnings(opmem_cuda_calls)
opmem_join_folders(opmem_cuda_calls ${sources})
target_include_directories(opmem_cuda_calls PRIVATE ${PROJECT_SOURCE_DIR}/profiler/include
  ${PROJECT_SOURCE_DIR}/c10_mem/include)
target_compile_options(opmem_cuda_calls PRIVATE -fno-exceptions -fasynchronous-unwind-tables)
target_link_options(opmem_cuda_calls PRIVATE LINKER:--as-needed
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_libraries(opmem_cuda_calls PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(opmem_cuda_calls PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS opmem_cuda_calls DESTINATION ${CMAKE_INSTALL_LIBDIR})

add_subdirectory(virtual_gpu)

if(NOT OPMEM_BUILD_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB pybind11_licences ${pybind11_INCLUDE_DIR}/../../pybind11-*.dist-info/licenses)
list(APPEND pybind11_licences ${pybind11_INCLUDE_DIR}/pybind11/pybind11.h)
list(GET pybind11_licences 0 pybind11_licences)
opmem_notice(pybind11 ${pybind11_licences})
file(GLOB sources CONFIGURE_DEPENDS python/src/*.cpp python/walk/*.cpp jax/*.cpp numpy/*.cpp
  torch/redirect.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
opmem_warnings(_core)
list(FILTER sources EXCLUDE REGEX "/(python_stacks|interpreter).cpp$")  # They include the interpreter's internals.
opmem_join_folders(_core ${sources})
target_include_directories(_core PRIVATE jax numpy torch python python/src)
target_link_libraries(_core PRIVATE opmem::profiler opmem_protozero opmem_robin_map Python::NumPy)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
install(TARGETS _core DESTINATION .)
if(SKBUILD)
  install(FILES python/site/opmem.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
