#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "admission/ledger.h"
#include "admission/limits.h"
#include "admission/service_folder.h"

namespace memplan::detail {

/// This process's membership of a service. It keeps a slot in the service's folder, clears the
/// slots of workers that have died, and measures what no worker accounts for. A process that has
/// served no request publishes nothing, and is measured as any other. Thread-safe; call it with no
/// lock held.
class Service {
 public:
  /// Throws Error if the folder cannot be made.
  Service(const Limits& limits, System& system, Ledger& ledger);

  const std::string& identity() const { return identity_; }
  const std::filesystem::path& folder() const { return folder_.path(); }

  /// Does what is due. From the first call, the process is a worker. With `must_measure` it returns
  /// only once the service has been measured anew.
  void maintain(bool counts_memory, bool must_measure);
  /// With the ledger's lock held, in a child of fork().
  void start_again_in_child();
  void leave() noexcept;

 private:
  void join();
  void check_workers(bool is_worker, bool counts_memory, bool must_measure);

  System& system_;
  Ledger& ledger_;
  const std::string identity_;
  const ServiceScope scope_;

  std::atomic<bool> is_busy_{false};  // Acquire and release: it guards the rest, as a lock would.
  ServiceFolder folder_;
  std::unique_ptr<WorkerTable> table_;  // The ledger's lock guards what it points to.
  bool has_slot_ = false;
  bool is_worker_ = false;
  bool has_left_ = false;
  Seconds next_check_{0};
  Seconds measuring_time_{0};
};

}  // namespace memplan::detail
