// The functions of zlib that exports use, from a library that is loaded on first use. Linked, it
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

}  // namespace

extern "C" {

// The others are called only with a file from this one.
gzFile gzopen(const char* path, const char* mode) {
  // gzfwrite is the newest of the four.
  if (from_zlib<decltype(gzfwrite)>("gzfwrite") == nullptr) {
    errno = ELIBACC;
    return nullptr;
  }
  return from_zlib<decltype(gzopen)>("gzopen")(path, mode);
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
