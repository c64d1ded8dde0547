// Saves the network that scripts/demo measures: save_demo_model OUTPUT

#include <iostream>

#include "demo_model.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: save_demo_model OUTPUT\n";
    return 2;
  }
  make_demo_model().save(argv[1]);
}
