#include "observe/shared_stats_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>

#include "observe/health_json.h"

namespace memplan::detail {
namespace {

constexpr std::string_view file_prefix = "memplan-stats-";
constexpr std::size_t max_label_bytes = 1024;

}  // namespace

// A reader may catch a number before its neighbours change, or notes that are not JSON for a
// moment.
struct SharedStatsFile::Page {
  std::int64_t process;
  std::int64_t is_closed;
  std::array<double, 64> numbers;
  std::array<char, max_label_bytes + 1> label;
  std::array<char, 6000> notes;
};

SharedStatsFile::SharedStatsFile(std::filesystem::path folder, std::string label, Log log)
    : folder_(std::move(folder)), label_(std::move(label)), log_(std::move(log)) {}

SharedStatsFile::~SharedStatsFile() {
  Lock lock(mutex_);
  Page* const page = std::exchange(page_, nullptr);
  if (page == nullptr) return;
  page->is_closed = 1;
  lock.unlock();
  munmap(page, sizeof(Page));
}

void SharedStatsFile::start_again_in_child() {
  if (page_ != nullptr) munmap(std::exchange(page_, nullptr), sizeof(Page));
  has_tried_ = false;
  inherited_ = latest_;
}

// The blocks are allocated first, so that a full disk is an error here and not a signal later.
SharedStatsFile::Page* SharedStatsFile::create_page() const {
  std::string path = folder_ / (std::string(file_prefix) + "XXXXXX");
  const int file = mkostemp(path.data(), O_CLOEXEC);
  const bool has_room = file >= 0 && (errno = posix_fallocate(file, 0, sizeof(Page))) == 0;
  void* const mapping =
      has_room ? mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
               : MAP_FAILED;
  const int cause = errno;
  if (file >= 0) close(file);
  if (mapping == MAP_FAILED) {
    log_.warn("cannot publish statistics in " + folder_.string() + ": " +
              std::generic_category().message(cause));
    return nullptr;
  }
  auto* const page = static_cast<Page*>(mapping);
  label_.copy(page->label.data(), max_label_bytes);
  page->process = getpid();
  return page;
}

void SharedStatsFile::post(const Stats& stats, const std::vector<Finding>* findings) {
  std::string notes = findings != nullptr ? text_of_json(*findings) : "";
  Lock lock(mutex_);
  // Threads may come in another order than they read the statistics.
  if (stats.runs >= latest_.runs && stats.refusals >= latest_.refusals) {
    for_each_number([&](auto field, auto...) { latest_.*field = stats.*field; });
  }
  bool has_new_notes = findings != nullptr && notes.size() < sizeof(Page::notes);
  if (has_new_notes) notes_.swap(notes);
  if (!std::exchange(has_tried_, true)) {
    lock.unlock();
    Page* const page = create_page();
    lock.lock();
    page_ = page;
    has_new_notes = true;
  }
  if (page_ == nullptr) return;
  std::size_t index = 0;
  for_each_number([&](auto field, auto /*name*/, StatKind kind, auto /*meaning*/) {
    page_->numbers.at(index++) =
        static_cast<double>(latest_.*field - (kind == StatKind::counter ? inherited_.*field : 0));
  });
  if (has_new_notes) std::memcpy(page_->notes.data(), notes_.c_str(), notes_.size() + 1);
}

bool SharedStatsFile::is_in_use() const {
  const std::lock_guard guard(mutex_);
  return page_ != nullptr;
}

std::vector<ModelStatus> SharedStatsFile::read_all(const std::filesystem::path& folder,
                                                   bool only_live) {
  std::vector<ModelStatus> statuses;
  std::error_code ignored;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, ignored)) {
    Page page{};
    if (!path.filename().string().starts_with(file_prefix) ||
        !std::ifstream(path).read(reinterpret_cast<char*>(&page), sizeof page) ||
        page.process <= 0) {
      continue;
    }
    const auto process = static_cast<int>(page.process);
    if (only_live && (page.is_closed != 0 || (kill(process, 0) != 0 && errno == ESRCH))) {
      std::filesystem::remove(path, ignored);
      continue;
    }
    page.label.back() = page.notes.back() = '\0';
    ModelStatus& status = statuses.emplace_back();
    status.label = page.label.data();
    status.process = process;
    std::size_t index = 0;
    for_each_number([&]<class Type>(Type Stats::* field, auto...) {
      status.stats.*field = static_cast<Type>(page.numbers.at(index++));
    });
    try {
      nlohmann::json::parse(page.notes.data()).get_to(status.findings);
    } catch (const nlohmann::json::exception&) {
      status.findings.clear();
    }
  }
  std::ranges::sort(statuses, {},
                    [](const ModelStatus& one) { return std::tie(one.label, one.process); });
  return statuses;
}

}  // namespace memplan::detail
