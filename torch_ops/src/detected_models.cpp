#include "detected_models.h"

#include <algorithm>

namespace memplan::detail {
namespace {

constexpr std::size_t max_memories = 256;
constexpr std::uint64_t calls_between_halvings = 4096;
// A model takes another's place when it has twice its calls, and this many more. So equals never
// replace each other.
constexpr std::uint64_t calls_to_overtake = 8;

}  // namespace

DetectedModels::Models::iterator DetectedModels::retire(Models::iterator model) {
  auto& [description, calls, memory] = model->second;
  if (memory) spares_.emplace(description.name, std::move(memory));
  return models_.erase(model);
}

void DetectedModels::age() {
  for (auto entry = models_.begin(); entry != models_.end();) {
    Model& model = entry->second;
    model.calls /= 2;
    entry = model.calls == 0 && !model.memory ? retire(entry) : std::next(entry);
  }
}

bool DetectedModels::make_room_for(const Model& model, std::shared_ptr<ModelMemory>& evicted) {
  if (memories_ < max_memories) return ++memories_, true;
  if (!spares_.empty()) {
    evicted = std::move(spares_.extract(spares_.begin()).mapped());
    return true;
  }
  if (model.calls % calls_to_overtake != 0) return false;
  Model& idlest = std::ranges::min_element(models_, {}, [](const auto& entry) {
                    return std::pair(!entry.second.memory, entry.second.calls);
                  })->second;
  if (model.calls < 2 * idlest.calls + calls_to_overtake) return false;
  evicted = std::move(idlest.memory);
  return evicted != nullptr;
}

std::shared_ptr<ModelMemory> DetectedModels::find(const Key& key,
                                                  const std::function<Description()>& describe) {
  std::shared_ptr<ModelMemory> evicted;
  std::shared_ptr<ModelMemory> made;
  std::unique_lock lock(mutex_);
  if (++calls_ % calls_between_halvings == 0) age();
  auto found = models_.find(key);
  if (found == models_.end()) {
    lock.unlock();
    Description description = describe();
    lock.lock();
    for (auto entry = models_.begin(); entry != models_.end();) {
      const auto& sign = entry->second.description.sign_of_life;
      entry = sign && sign->expired() ? retire(entry) : std::next(entry);
    }
    found = models_.try_emplace(key, Model{std::move(description)}).first;
  }
  Model& model = found->second;
  ++model.calls;
  if (model.memory) return model.memory;
  const std::string name = model.description.name;
  if (auto spare = spares_.extract(name)) return model.memory = std::move(spare.mapped());

  const bool gets_its_own = make_room_for(model, evicted);
  if (!gets_its_own && shared_) return shared_;
  lock.unlock();
  made = std::make_shared<ModelMemory>(
      gets_its_own ? Options{.name = name}
                   : Options{.log_level = "off", .name = "rarely used models"});
  lock.lock();
  if (!gets_its_own) return shared_ ? shared_ : shared_ = made;
  found = models_.find(key);
  if (found == models_.end()) return spares_.emplace(name, made)->second;
  if (!found->second.memory) return found->second.memory = made;
  --memories_;  // Another thread was first.
  return found->second.memory;
}

void DetectedModels::forget(const Key& key) {
  const std::lock_guard guard(mutex_);
  if (const auto found = models_.find(key); found != models_.end()) retire(found);
}

}  // namespace memplan::detail
