#include <memplan/planner.h>

int main() {
  const std::vector<memplan::Buffer> buffers = {{0, 2, 100}, {1, 3, 50}, {2, 4, 100}};
  return memplan::plan_buffers(buffers).peak == 150 ? 0 : 1;
}
