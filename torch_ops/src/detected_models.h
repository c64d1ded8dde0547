#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "memplan/model_memory.h"

namespace memplan::detail {

/// The models of a program that knows nothing of memplan. The busiest each have a memory of their
/// own, and the rest share one. Thread-safe.
class DetectedModels {
 public:
  /// An address, and the function that was called there.
  using Key = std::pair<const void*, std::string>;

  struct Description {
    std::string name;
    /// If given, the model has gone once this has. Otherwise forget() says so.
    std::optional<std::weak_ptr<const void>> sign_of_life;
  };

  std::shared_ptr<ModelMemory> find(const Key& key, const std::function<Description()>& describe);
  void forget(const Key& key);

  // For fork().
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  struct Model {
    Description description;
    std::uint64_t calls = 0;  // Older ones count for less.
    std::shared_ptr<ModelMemory> memory;
  };
  using Models = std::map<Key, Model>;

  Models::iterator retire(Models::iterator model);
  void age();
  bool make_room_for(const Model& model, std::shared_ptr<ModelMemory>& evicted);

  std::mutex mutex_;  // Guards all that follows. No memory is made or destroyed under it.
  Models models_;
  // Of models that have gone. A program that makes a module for each request keeps using one.
  std::multimap<std::string, std::shared_ptr<ModelMemory>> spares_;
  std::shared_ptr<ModelMemory> shared_;
  std::size_t memories_ = 0;
  std::uint64_t calls_ = 0;
};

}  // namespace memplan::detail
