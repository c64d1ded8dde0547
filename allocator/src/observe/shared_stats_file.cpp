#include "observe/shared_stats_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>

#include "observe/health_json.h"

namespace memplan::detail {
namespace {

constexpr std::string_view file_prefix = "memplan-stats-";
constexpr std::size_t max_label_bytes = 1024;

// When a process started, in the kernel's ticks, which tells it from an earlier one with its pid.
// It is 0 if the system does not say, and nothing if the process has ended.
std::optional<std::int64_t> start_of(int process) {
  constexpr int fields_after_state = 19;
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line, '\0');
  // The name, in brackets, may hold any character.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  std::string field = "0";
  fields >> state;
  for (int count = 0; count < fields_after_state; ++count) fields >> field;
  if (state == 'Z' || (kill(process, 0) != 0 && errno == ESRCH)) return {};
  return std::strtoll(field.c_str(), nullptr, 10);
}

}  // namespace

// A reader may catch a number before its neighbours change, or notes that are not JSON for a
// moment.
struct SharedStatsFile::Page {
  std::int64_t process;
  std::int64_t is_closed;
  std::array<double, 64> numbers;
  std::array<char, max_label_bytes + 1> label;
  std::array<char, 6000> notes;
  std::int64_t process_start;
  std::int64_t created_at;  // By the wall clock, which a restart does not set back.

  bool read(const std::filesystem::path& path) {
    return std::ifstream(path).read(reinterpret_cast<char*>(this), sizeof(Page)) && process > 0;
  }

  bool has_ended() const {
    const std::optional<std::int64_t> start = start_of(static_cast<int>(process));
    return is_closed != 0 || !start ||
           (*start != 0 && process_start != 0 && *start != process_start);
  }

  ModelStatus status() {
    label.back() = notes.back() = '\0';
    ModelStatus result{.label = label.data(), .process = static_cast<int>(process)};
    std::size_t index = 0;
    for_each_number([&]<class Type>(Type Stats::* field, auto...) {
      result.stats.*field = static_cast<Type>(numbers.at(index++));
    });
    try {
      nlohmann::json::parse(notes.data()).get_to(result.findings);
    } catch (const nlohmann::json::exception&) {
      result.findings.clear();
    }
    return result;
  }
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
  // exec clears its own folder. The metrics folder would otherwise fill up until it is scraped.
  const char* const exec_folder = std::getenv(exec_folder_variable);
  if (exec_folder == nullptr || folder_ != exec_folder) collect(folder_);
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
  page->process_start = start_of(getpid()).value_or(0);
  page->created_at = std::chrono::system_clock::now().time_since_epoch().count();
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

SharedStatsFile::Statuses SharedStatsFile::collect(const std::filesystem::path& folder) {
  Statuses statuses;
  // Where start times are not known, as on gVisor, the file of an earlier process with the same
  // pid looks live. The newest file is then the right one.
  std::map<std::pair<std::string, int>, std::pair<std::int64_t, ModelStatus>> newest;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, ignored), end; entry != end;
       entry.increment(ignored)) {
    const std::filesystem::path& path = entry->path();
    Page page{};
    if (!path.filename().string().starts_with(file_prefix) || !page.read(path)) continue;
    if (page.has_ended()) {
      // It may have posted once more between the reading and its end.
      if (page.read(path) && std::filesystem::remove(path, ignored))
        statuses.ended.push_back(page.status());
      continue;
    }
    ModelStatus status = page.status();
    auto& kept = newest[{status.label, status.process}];
    if (page.created_at >= kept.first) kept = {page.created_at, std::move(status)};
  }
  for (auto& [key, kept] : newest) statuses.live.push_back(std::move(kept.second));
  return statuses;
}

}  // namespace memplan::detail
