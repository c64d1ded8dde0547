#pragma once

#include "memplan/hooks.h"

namespace memplan::detail {

/// Null with no host.
const HostHooks* host_hooks();

/// For a thread that is about to wait. While this lives, the language that hosts the library may
/// run its other threads: Python's binding lets go of the GIL. With no host, it does nothing.
class HostPause {
 public:
  HostPause();
  HostPause(const HostPause&) = delete;
  HostPause& operator=(const HostPause&) = delete;
  ~HostPause();

  /// Runs the host's signal handlers on this thread. True if one raised an exception, as Ctrl-C
  /// does: the wait should end, and the host raises that exception once the call is back in it.
  bool is_interrupted() const;

 private:
  const HostHooks* hooks_;
  void* paused_;  // What HostHooks::pause returned.
};

}  // namespace memplan::detail
