// torch has no hook for some of what a profile must see. For those, the pointer through which its
// libraries make the call is changed while a profile runs. No code is rewritten.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace opmem::torch_adapter {

/// A function by its mangled name, and what one library is to call in its place.
struct Redirection {
  std::string_view symbol;
  void* replacement;
  bool with_any_arguments = false;  ///< `symbol` ends where the mangled arguments begin.
};

/// Function pointers in torch's libraries, which are never unloaded. Its methods must not overlap.
class Redirects {
 public:
  /// Adds the pointers that the linker filled with these symbols, in each loaded library whose
  /// file name passes the test.
  void add_calls(std::span<const Redirection> redirections, bool (*is_caller)(std::string_view));
  /// Adds one pointer, such as an entry of a virtual table.
  void add_pointer(void** pointer, void* replacement);

  /// False if there is no pointer, or the system refused to let one be changed.
  bool apply() noexcept;
  void undo() noexcept;

 private:
  struct Entry {
    void** pointer;
    void* replacement;
    bool is_read_only;         // The loader made its page read-only.
    void* original = nullptr;  // Set while it is redirected.
  };

  std::vector<Entry> entries_;
};

/// A symbol of a library that is loaded already, else null.
void* find_symbol(const char* library, const char* symbol) noexcept;

}  // namespace opmem::torch_adapter
