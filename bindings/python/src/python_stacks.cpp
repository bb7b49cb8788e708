// Reads this thread's Python frames without the GIL, which torch releases inside its ops. That is
// safe because only the thread itself changes its frames, and they keep their code objects, which
// are immutable, alive. It needs the interpreter's private layout, so versions are listed here.
#include "python_stacks.h"

#if PY_VERSION_HEX >= 0x030A0000 && PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)

#include <frameobject.h>
#include <opmem/adapter.h>

#include <algorithm>
#include <atomic>

#if PY_VERSION_HEX >= 0x030B0000
#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE
#endif

namespace opmem::python {
namespace {

// Calls `visit(code, byte offset)` for each frame, innermost first, until it returns false.
template <class Visit>
void walk_frames(PyThreadState& thread, Visit visit) {
#if PY_VERSION_HEX < 0x030B0000
  for (PyFrameObject* frame = thread.frame; frame != nullptr; frame = frame->f_back) {
    if (!visit(frame->f_code, frame->f_lasti * 2)) return;
  }
#else
#if PY_VERSION_HEX < 0x030D0000
  _PyInterpreterFrame* frame = thread.cframe->current_frame;
#else
  _PyInterpreterFrame* frame = thread.current_frame;
#endif
  for (; frame != nullptr; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
#if PY_VERSION_HEX < 0x030D0000
    PyCodeObject* const code = frame->f_code;
#else
    PyCodeObject* const code = _PyFrame_GetCode(frame);
#endif
    if (!visit(code, _PyInterpreterFrame_LASTI(frame) * 2)) return;
  }
#endif
}

// PyUnicode_AsUTF8 may allocate, which needs the GIL.
std::string utf8_of(PyObject* text) {
  std::string bytes;
  const auto put = [&](Py_UCS4 byte) { bytes += static_cast<char>(byte); };
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
    if (code < 0x80 ||
        (code >= 0xDC80 && code <= 0xDCFF)) {  // The latter: a path's undecoded byte.
      put(code & 0xFF);
      continue;
    }
    int trailing = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
    put((0xFF80U >> trailing & 0xFF) | code >> (6 * trailing));
    while (trailing-- > 0) put(0x80 | (code >> (6 * trailing) & 0x3F));
  }
  return bytes;
}

bool is_generated(std::string_view file) {
  // Code with no file is the user's when it was typed at a prompt or into a notebook.
  const bool typed = file == "<string>" || file.starts_with("<stdin") ||
                     file.starts_with("<ipython-") || file.starts_with("<python-input");
  return (file.starts_with('<') && !typed) ||
         file.find("/torchinductor_") != std::string_view::npos;
}

// Relaxed: a thread that runs new code at an old address took the GIL after the old was freed.
constinit std::atomic<std::uint64_t> freed_code_objects{0};
constinit std::atomic<bool> withdrawn{false};
destructor free_code_object = nullptr;

class PythonStacks final : public adapter::StackSource {
 public:
  PythonStacks(std::vector<std::string> folders, const PyObject* own_file)
      : library_folders_(std::move(folders)), own_file_(own_file) {}

  std::size_t capture(std::span<adapter::Frame> frames) noexcept override {
    if (withdrawn.load(std::memory_order_relaxed)) return 0;
    PyThreadState* const thread = PyGILState_GetThisThreadState();
    if (thread == nullptr) return 0;
    std::size_t depth = 0;
    walk_frames(*thread, [&](PyCodeObject* code, int offset) {
      if (code->co_filename != own_file_) frames[depth++] = {code, offset};
      return depth < frames.size();
    });
    return depth;
  }

  adapter::FrameInfo describe(const adapter::Frame& frame) override {
    auto* const code = static_cast<PyCodeObject*>(const_cast<void*>(frame.code));
    adapter::FrameInfo info{utf8_of(code->co_filename), utf8_of(code->co_name),
                            PyCode_Addr2Line(code, static_cast<int>(frame.offset))};
    info.library =
        is_generated(info.file) || info.file.find("/site-packages/") != std::string::npos ||
        info.file.find("/dist-packages/") != std::string::npos ||
        std::any_of(library_folders_.begin(), library_folders_.end(),
                    [&](const std::string& folder) { return info.file.starts_with(folder); });
    return info;
  }

  std::uint64_t generation() noexcept override {
    return freed_code_objects.load(std::memory_order_relaxed);
  }

 private:
  std::vector<std::string> library_folders_;
  const PyObject* own_file_;
};

}  // namespace

bool provide_stacks(std::vector<std::string> library_folders, PyObject* own_file) {
  if (free_code_object != nullptr) return true;
  // We cannot hold references without the GIL, so we count the code objects that die.
  free_code_object = PyCode_Type.tp_dealloc;
  PyCode_Type.tp_dealloc = [](PyObject* code) {
    freed_code_objects.fetch_add(1, std::memory_order_relaxed);
    free_code_object(code);
  };
  static auto* const stacks = new PythonStacks(std::move(library_folders), Py_NewRef(own_file));
  adapter::set_stack_source(*stacks);
  return true;
}

void withdraw_stacks() { withdrawn = true; }

}  // namespace opmem::python

#else

bool opmem::python::provide_stacks(std::vector<std::string> /*library_folders*/,
                                   PyObject* /*own_file*/) {
  return false;
}
void opmem::python::withdraw_stacks() {}

#endif
