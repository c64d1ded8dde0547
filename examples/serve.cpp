// A TorchScript service under a memory limit: serve IMAGE_MODEL PLANS
//
// Each line of standard input is a request: the width and the height of an image. Four threads
// answer them with an HTTP status. The plans are saved at the end, and loaded at the next start.

#include <ATen/ops/full.h>
#include <memplan/memplan.h>
#include <torch/csrc/jit/serialization/import.h>

#include <filesystem>
#include <iostream>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::int64_t max_side = 100'000;

/// One model and its memory, shared by all threads.
class Classifier {
 public:
  explicit Classifier(const std::string& path) : module_(torch::jit::load(path)) {}

  memplan::ModelMemory& memory() { return memory_; }

  /// Waits until the request fits. Throws memplan::MemoryLimitError if it is refused.
  std::int64_t classify(std::int64_t width, std::int64_t height) {
    const c10::InferenceMode no_gradients;
    const auto request = memory_.request({width, height});  // It covers the input too.
    const at::Tensor pixels = at::full({1, 3, height, width}, 128, at::kByte);  // Decode it here.
    const std::vector<c10::IValue> inputs = {pixels.to(at::kFloat).div_(255)};
    try {
      const auto run = memory_.run(inputs);
      return module_.forward(inputs).toTensor().argmax().item<std::int64_t>();
    } catch (const std::exception& error) {
      memplan::throw_if_refusal(error);  // TorchScript gives every error a type of its own.
      throw;
    }
  }

 private:
  torch::jit::Module module_;
  memplan::ModelMemory memory_{{.memory_limit = "80%", .max_wait_seconds = 30}};
};

std::string answer(Classifier& classifier, const std::string& line) {
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::istringstream(line) >> width >> height;
  if (width < 1 || height < 1 || width > max_side || height > max_side) {
    return "400 give a width and a height from 1 to " + std::to_string(max_side);
  }
  try {
    return "200 class " + std::to_string(classifier.classify(width, height));
  } catch (const memplan::MemoryLimitError& error) {
    const bool is_too_large = error.reason == memplan::MemoryLimitError::Reason::too_large;
    return (is_too_large ? "413 " : "503 ") + std::string(to_string(error.reason));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return "500 the model failed";
  }
}

void serve_standard_input(Classifier& classifier) {
  std::mutex reading;
  std::mutex writing;
  const auto read = [&](std::string& line) {
    const std::scoped_lock lock(reading);
    return static_cast<bool>(std::getline(std::cin, line));
  };
  std::vector<std::jthread> workers(4);
  for (auto& worker : workers) {
    worker = std::jthread([&] {
      for (std::string line; read(line);) {
        const std::string text = answer(classifier, line);
        const std::scoped_lock lock(writing);
        std::cout << line << ": " << text << '\n' << std::flush;
      }
    });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: serve IMAGE_MODEL PLANS\n";
    return 2;
  }
  const std::filesystem::path plans = argv[2];
  Classifier classifier(argv[1]);
  memplan::ModelMemory& memory = classifier.memory();

  if (!std::filesystem::exists(plans) || memory.load(plans).loaded == 0) {
    // Small requests of several sizes teach memplan what a large one will need.
    for (const std::int64_t width : {96, 160, 256}) {
      for (const std::int64_t height : {64, 128, 224}) classifier.classify(width, height);
    }
    memory.wait_for_plans();
  }
  serve_standard_input(classifier);

  memory.save(plans);
  const memplan::Stats stats = memory.stats();
  std::cerr << stats.runs_replayed << " of " << stats.runs << " runs replayed\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
