#include "admission/request_kinds.h"

namespace memplan::detail {
namespace {

// A program that makes up a name for each request must not grow for ever. Further names share one
// kind for each number of sizes.
constexpr std::size_t max_named_kinds = 256;
constexpr std::size_t max_name_length = 200;

}  // namespace

RequestKind& RequestKinds::named(const std::string& name, std::size_t sizes) {
  return with_key(name.substr(0, max_name_length) + "/" + std::to_string(sizes));
}

RequestKind& RequestKinds::with_key(const std::string& key) {
  std::unique_ptr<RequestKind> made;  // Its own mutex cannot be made or destroyed under this one.
  Lock lock(mutex_);
  const bool is_full = named_.size() >= max_named_kinds && !named_.contains(key);
  const std::string own_key = is_full ? key.substr(std::min(key.rfind('/'), key.size())) : key;
  if (const auto found = named_.find(own_key); found != named_.end()) return *found->second;
  lock.unlock();
  made = std::make_unique<RequestKind>();
  lock.lock();
  return *named_.try_emplace(own_key, std::move(made)).first->second;
}

std::vector<RequestRecord> RequestKinds::records() const {
  std::vector<std::pair<std::string, const RequestKind*>> kinds = {{"", &runs_}};
  Lock lock(mutex_);
  for (const auto& [key, kind] : named_) kinds.emplace_back(key, kind.get());
  lock.unlock();
  std::vector<RequestRecord> all;
  for (const auto& [key, kind] : kinds) {
    RequestRecord record = kind->history.record();
    record.name = key;
    if (!record.tensors.empty() || !record.heap.empty()) all.push_back(std::move(record));
  }
  return all;
}

void RequestKinds::add(const std::vector<RequestRecord>& records) {
  for (const RequestRecord& record : records) {
    (record.name.empty() ? runs_ : with_key(record.name)).history.add(record);
  }
}

}  // namespace memplan::detail
