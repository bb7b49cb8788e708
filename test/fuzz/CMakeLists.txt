# libFuzzer comes with clang. The project's own code is instrumented through CMAKE_CXX_FLAGS.
if(NOT CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  return()
endif()
add_executable(reader_fuzzer reader_fuzzer.cpp)
opmem_warnings(reader_fuzzer)
target_link_libraries(reader_fuzzer PRIVATE opmem_stages)
target_link_options(reader_fuzzer PRIVATE -fsanitize=fuzzer)
add_test(NAME reader_fuzzer COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:reader_fuzzer> -seed=1 -runs=5000)
