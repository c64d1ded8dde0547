#include "resident.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

// A stand-in for a process's folder in /proc.
class ProcessFolder : public testing::Test {
 protected:
  ProcessFolder() { std::filesystem::create_directories(folder); }
  ~ProcessFolder() override { std::filesystem::remove_all(folder); }

  void hold(std::uint64_t pages) { std::ofstream(folder / "statm") << "9 " << pages << " 10"; }

  const std::filesystem::path folder = testing::TempDir() + std::to_string(getpid()) + "-proc";
  const std::uint64_t page = sysconf(_SC_PAGESIZE);
};

TEST_F(ProcessFolder, WithoutAMarkOrWithOneThatStaysThePeakIsFromSamples) {
  for (const char* status : {"VmRSS: 400 kB\n", "VmHWM: 900000 kB\n"}) {
    std::ofstream(folder / "status") << status;
    hold(100);
    PeakMeter meter(folder);
    for (const std::uint64_t pages : {300, 200}) {
      hold(pages);
      EXPECT_EQ(meter.sample().anonymous_bytes, (pages - 10) * page);
    }
    EXPECT_FALSE(meter.is_exact());
    EXPECT_EQ(meter.peak_bytes(), 300 * page);
  }
}

TEST_F(ProcessFolder, AMarkThatLagsIsRaisedToTheSamples) {
  std::ofstream(folder / "status") << "VmHWM: 4 kB\n";
  hold(100);
  const PeakMeter meter(folder);
  EXPECT_TRUE(meter.is_exact());
  EXPECT_EQ(meter.peak_bytes(), 100 * page);
}

TEST_F(ProcessFolder, WithoutFiguresThereIsAClearWord) {
  EXPECT_THROW(check_resident_is_known(folder), Error);
}

}  // namespace
}  // namespace memplan::cli
