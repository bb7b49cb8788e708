# Each dependency is the installed one where there is one, else a pinned download. All are private
# and compiled in, except for an installed zlib, so users of opmem need none of them.
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/notices.cmake)

# Downloads without configuring, and sets <name>_SOURCE_DIR.
macro(opmem_download name repository tag)
  message(STATUS "${name} is not installed: fetching ${repository} ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW ON SOURCE_SUBDIR not-configured)
  FetchContent_MakeAvailable(${name})
  string(REPLACE opmem_ "" opmem_library_name ${name})
  opmem_notice(${opmem_library_name} ${${name}_SOURCE_DIR})
endmacro()

# Defines opmem_<name> for a library that is used through its headers alone.
function(opmem_headers name header repository tag folder)
  find_path(OPMEM_${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN})
  set(include_dir ${OPMEM_${name}_INCLUDE_DIR})
  if(include_dir)
    opmem_notice(${name} ${include_dir}/${header})
  else()
    opmem_download(opmem_${name} ${repository} ${tag})
    set(include_dir ${opmem_${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(opmem_${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(opmem_${name} INTERFACE ${include_dir})
endfunction()

opmem_headers(fmt fmt/format.h fmtlib/fmt 9.1.0 include)
target_compile_definitions(opmem_fmt INTERFACE FMT_HEADER_ONLY)
opmem_headers(json nlohmann/json.hpp nlohmann/json v3.11.2 single_include)
opmem_headers(robin_map tsl/robin_map.h Tessil/robin-map v1.2.1 include)
opmem_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.1 .)
opmem_headers(protozero protozero/pbf_writer.hpp mapbox/protozero v1.7.1 include)
opmem_headers(zstd zstd.h facebook/zstd v1.5.4 lib)  # The library is loaded on first use.
opmem_headers(cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.1.2 include)

# Defines opmem_<name> for a C library that is built from the listed sources.
function(opmem_c_library name repository tag)
  opmem_download(opmem_${name} ${repository} ${tag})
  list(TRANSFORM ARGN PREPEND ${opmem_${name}_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  add_library(opmem_${name} STATIC ${sources})
  target_include_directories(opmem_${name} SYSTEM PUBLIC ${opmem_${name}_SOURCE_DIR})
  target_compile_definitions(opmem_${name} PUBLIC UTF8PROC_STATIC HAVE_UNISTD_H)
  set_target_properties(opmem_${name} PROPERTIES C_VISIBILITY_PRESET hidden)
endfunction()

# Whether all of an archive can go into a shared library.
function(opmem_is_position_independent result archive)
  try_compile(links SOURCE_FROM_CONTENT empty.c "int main(void) { return 0; }" NO_CACHE
    LINK_OPTIONS -shared -Wl,-z,text,--whole-archive ${archive} -Wl,--no-whole-archive)
  set(${result} ${links} PARENT_SCOPE)
endfunction()

# Neither C library is linked as a shared one. `opmem run --heap` would put it in the program's
# global scope, where its functions take the place of a plugin's own.
find_path(OPMEM_utf8proc_INCLUDE_DIR utf8proc.h)
find_library(OPMEM_utf8proc_ARCHIVE libutf8proc.a VALIDATOR opmem_is_position_independent)
if(OPMEM_utf8proc_INCLUDE_DIR AND OPMEM_utf8proc_ARCHIVE)
  add_library(opmem_utf8proc INTERFACE IMPORTED GLOBAL)
  target_include_directories(opmem_utf8proc INTERFACE ${OPMEM_utf8proc_INCLUDE_DIR})
  target_link_libraries(opmem_utf8proc INTERFACE ${OPMEM_utf8proc_ARCHIVE})
  opmem_notice(utf8proc ${OPMEM_utf8proc_ARCHIVE})
else()
  opmem_c_library(utf8proc JuliaStrings/utf8proc v2.8.0 utf8proc.c)
endif()

# An installed zlib is loaded on first use, by os/zlib.cpp: Debian's archive is not position
# independent.
find_path(OPMEM_zlib_INCLUDE_DIR zlib.h)
if(OPMEM_zlib_INCLUDE_DIR)
  add_library(opmem_zlib INTERFACE IMPORTED GLOBAL)
  target_include_directories(opmem_zlib INTERFACE ${OPMEM_zlib_INCLUDE_DIR})
else()
  opmem_c_library(zlib madler/zlib v1.3.1
    adler32.c crc32.c deflate.c gzclose.c gzlib.c gzread.c gzwrite.c inffast.c inflate.c inftrees.c
    trees.c zutil.c)
  target_compile_definitions(opmem_zlib INTERFACE OPMEM_ZLIB_COMPILED_IN)
endif()

find_package(Threads REQUIRED)
if(OPMEM_WITH_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
