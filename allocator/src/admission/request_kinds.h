#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "admission/account.h"
#include "estimates/request_history.h"

namespace memplan::detail {

struct RequestKind {
  QueuedKind in_queue;
  RequestHistory history;
};

/// One model's kinds of request, and what it has learned of each. Thread-safe.
class RequestKinds {
 public:
  RequestKinds(Account& its_account, std::function<void()> on_refusal)
      : account(its_account), note_refusal(std::move(on_refusal)) {}

  /// For runs that are requests of their own.
  RequestKind& of_runs() { return runs_; }
  /// Requests with another number of sizes are another kind.
  RequestKind& named(const std::string& name, std::size_t sizes);

  std::vector<RequestRecord> records() const;
  void add(const std::vector<RequestRecord>& records);

  Account& account;
  const std::function<void()> note_refusal;  ///< It is called with no lock held.
  /// How often records() has changed. Relaxed: it publishes no data.
  std::atomic<std::uint64_t> lessons{0};

 private:
  RequestKind& with_key(const std::string& key);

  RequestKind runs_;
  std::map<std::string, std::unique_ptr<RequestKind>> named_;  // None is ever removed.
  mutable ForkSafeMutex mutex_;                                // Guards the map.
};

}  // namespace memplan::detail
