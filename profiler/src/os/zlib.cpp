// The functions of zlib that we use, from a library that is loaded on first use. Linked, it
// would be in the global scope under `opmem run --heap`, and its `crc32` would hide a plugin's own.
#ifndef OPMEM_ZLIB_COMPILED_IN

#include <dlfcn.h>
#include <zlib.h>

#include <cerrno>

namespace opmem::os {
namespace {

template <class Function>
Function* from_zlib(const char* name) {
  void* const library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);  // Never closed.
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

// gzfwrite is the newest of the functions.
bool has_zlib() {
  if (from_zlib<decltype(gzfwrite)>("gzfwrite") != nullptr) return true;
  errno = ELIBACC;
  return false;
}

}  // namespace

extern "C" {

// The others are called only with a file from one of these two.
gzFile gzopen(const char* path, const char* mode) {
  return has_zlib() ? from_zlib<decltype(gzopen)>("gzopen")(path, mode) : nullptr;
}

gzFile gzdopen(int descriptor, const char* mode) {
  return has_zlib() ? from_zlib<decltype(gzdopen)>("gzdopen")(descriptor, mode) : nullptr;
}

int gzread(gzFile file, voidp bytes, unsigned size) {
  static auto* const function = from_zlib<decltype(gzread)>("gzread");
  return function(file, bytes, size);
}

int gzbuffer(gzFile file, unsigned size) {
  return from_zlib<decltype(gzbuffer)>("gzbuffer")(file, size);
}

z_size_t gzfwrite(voidpc bytes, z_size_t size, z_size_t count, gzFile file) {
  static auto* const function = from_zlib<decltype(gzfwrite)>("gzfwrite");
  return function(bytes, size, count, file);
}

int gzclose(gzFile file) { return from_zlib<decltype(gzclose)>("gzclose")(file); }
}

}  // namespace opmem::os

#endif
