// The process that runs a sandbox: it decides what becomes of each call that the filter stops.
#pragma once

#include "files/folders.h"
#include "files/overlay_mark.h"
#include "files/shelf.h"
#include "network/network.h"
#include "sandbox.h"
#include "tracer.h"

namespace opmem::sandbox {

class Supervisor {
 public:
  Supervisor(const Options& options, const std::filesystem::path& scratch, HubProxy& hub);

  /// Over `channel`, a process sends its id and gets 0 once it is traced, or an errno. The first to
  /// do so is a probe, and the second is the command. The channel's end ends the sandbox.
  Effects serve(int channel);

 private:
  bool admit(int channel);
  void handle(Request& request);
  std::string resolved(const Thread& thread, const std::filesystem::path& path);
  bool take_message(Request& request);
  void rewind(pid_t kept);
  void check_signal(Request& request) const;

  HubProxy& hub_;
  Overlay overlay_;
  std::optional<OverlayMark> mark_;
  Shelf shelf_{overlay_};
  FolderCalls folders_{overlay_};
  Network network_;
  Tracer tracer_{[this](Request& request) { handle(request); }};
};

}  // namespace opmem::sandbox
