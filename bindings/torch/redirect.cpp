#include "redirect.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <exception>

namespace opmem::torch_adapter {
namespace {

using Library = dl_phdr_info;

// No library can be unloaded meanwhile.
template <class Visit>
void for_each_library(const Visit& visit) {
  std::exception_ptr error;  // Thrown later: the loader is C, and holds a lock.
  auto guarded = [&](const Library& library) {
    try {
      visit(library);
    } catch (...) {
      error = std::current_exception();
    }
    return error ? 1 : 0;
  };
  dl_iterate_phdr([](Library* library, std::size_t,
                     void* call) { return (*static_cast<decltype(guarded)*>(call))(*library); },
                  &guarded);
  if (error) std::rethrow_exception(error);
}

std::uintptr_t page_start(std::uintptr_t address) {
  return address & ~static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE) - 1);
}

enum class Placement { kOutside, kConstant, kWritable, kSealedAfterLinking };

Placement placement_of(const void* pointer, const Library& library) {
  const auto address = std::bit_cast<std::uintptr_t>(pointer);
  Placement placement = Placement::kOutside;
  for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    const std::uintptr_t start = library.dlpi_addr + segment.p_vaddr;
    const std::uintptr_t end = start + segment.p_memsz;
    // The loader makes only whole pages read-only.
    if (segment.p_type == PT_GNU_RELRO && page_start(start) <= address && address < page_start(end))
      return Placement::kSealedAfterLinking;
    if (segment.p_type == PT_LOAD && start <= address && address < end)
      placement = (segment.p_flags & PF_W) != 0 ? Placement::kWritable : Placement::kConstant;
  }
  return placement;
}

// 0 if the library has no such entry.
std::uintptr_t dynamic_value(const Library& library, std::int64_t tag) {
  for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = std::bit_cast<const Elf64_Dyn*>(library.dlpi_addr + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
  }
  return 0;
}

// Some loaders add the library's base to these addresses, and some do not.
template <class Element>
const Element* dynamic_table(const Library& library, std::int64_t tag) {
  const std::uintptr_t value = dynamic_value(library, tag);
  const bool is_offset = value != 0 && value < library.dlpi_addr;
  return std::bit_cast<const Element*>(is_offset ? library.dlpi_addr + value : value);
}

// Calls `visit(symbol, pointer)` for each pointer that the linker fills with a symbol's address.
template <class Visit>
void for_each_linked_pointer(const Library& library, const Visit& visit) {
  const auto* const symbols = dynamic_table<Elf64_Sym>(library, DT_SYMTAB);
  const auto* const names = dynamic_table<char>(library, DT_STRTAB);
  const auto scan = [&](std::int64_t table, std::int64_t bytes, std::size_t first) {
    const auto* const relocations = dynamic_table<Elf64_Rela>(library, table);
    const std::size_t count = dynamic_value(library, bytes) / sizeof(Elf64_Rela);
    for (std::size_t i = first; i < count; ++i) {
      const Elf64_Rela& each = relocations[i];
      if (ELF64_R_SYM(each.r_info) == 0 || each.r_addend != 0) continue;
      visit(names + symbols[ELF64_R_SYM(each.r_info)].st_name,
            std::bit_cast<void**>(library.dlpi_addr + each.r_offset));
    }
  };
  scan(DT_RELA, DT_RELASZ, dynamic_value(library, DT_RELACOUNT));  // Those before have no symbol.
  if (dynamic_value(library, DT_PLTREL) == DT_RELA) scan(DT_JMPREL, DT_PLTRELSZ, 0);
}

// Other threads go on calling through the pointer, and get the old function or the new.
bool store_pointer(void** pointer, void* value, bool is_read_only) {
  void* const page = std::bit_cast<void*>(page_start(std::bit_cast<std::uintptr_t>(pointer)));
  if (is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(pointer, value, __ATOMIC_RELEASE);
  if (is_read_only) mprotect(page, 1, PROT_READ);
  return true;
}

}  // namespace

void Redirects::add_calls(std::span<const Redirection> redirections,
                          bool (*is_caller)(std::string_view)) {
  if (redirections.empty()) return;
  std::vector<std::pair<void**, void*>> found;
  for_each_library([&](const Library& library) {
    const std::string_view path = library.dlpi_name;
    // The replacements call the real functions, so their own library is left alone.
    if (!is_caller(path.substr(path.rfind('/') + 1)) ||
        placement_of(redirections.front().replacement, library) != Placement::kOutside) {
      return;
    }
    for_each_linked_pointer(library, [&](std::string_view symbol, void** pointer) {
      for (const Redirection& each : redirections) {
        if (each.with_any_arguments ? symbol.starts_with(each.symbol) : each.symbol == symbol)
          found.emplace_back(pointer, each.replacement);
      }
    });
  });
  for (const auto& [pointer, replacement] : found) add_pointer(pointer, replacement);
}

void Redirects::add_pointer(void** pointer, void* replacement) {
  for_each_library([&](const Library& library) {
    const Placement placement = placement_of(pointer, library);
    if (placement == Placement::kOutside || placement == Placement::kConstant) return;
    entries_.push_back({pointer, replacement, placement == Placement::kSealedAfterLinking});
  });
}

bool Redirects::apply() noexcept {
  bool complete = !entries_.empty();
  for (Entry& entry : entries_) {
    if (entry.original != nullptr) continue;
    void* const original = *entry.pointer;
    if (store_pointer(entry.pointer, entry.replacement, entry.is_read_only)) {
      entry.original = original;
    } else {
      complete = false;
    }
  }
  return complete;
}

void Redirects::undo() noexcept {
  for (Entry& entry : entries_) {
    if (entry.original == nullptr) continue;
    if (store_pointer(entry.pointer, entry.original, entry.is_read_only)) entry.original = nullptr;
  }
}

void* find_symbol(const char* library, const char* symbol) noexcept {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);  // Never closed.
  return handle != nullptr ? dlsym(handle, symbol) : nullptr;
}

}  // namespace opmem::torch_adapter
