#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <torch/csrc/jit/api/module.h>

#include <cmath>
#include <string>

/// A MobileNet-style network with random weights: inverted residual blocks (Sandler et al., 2018).
/// It takes images of any size.
inline torch::jit::Module make_demo_model() {
  torch::jit::Module model("DemoNet");
  std::string source = "def forward(self, x):\n";
  int layers = 0;
  const auto convolve = [&](const std::string& input, int from, int to, int kernel, int stride,
                            int groups) {
    const std::string name = "layer" + std::to_string(layers++);
    const int inputs = from / groups;
    model.register_buffer(
        name, at::randn({to, inputs, kernel, kernel}) / std::sqrt(inputs * kernel * kernel));
    return "torch.conv2d(" + input + ", self." + name + ", None, " + std::to_string(stride) + ", " +
           std::to_string(kernel / 2) + ", 1, " + std::to_string(groups) + ")";
  };
  const auto activate = [](const std::string& value) {
    return "torch.hardtanh_(" + value + ", 0., 6.)";
  };

  int width = 16;
  source += "  x = " + activate(convolve("x", 3, width, 3, 2, 1)) + "\n";
  for (const int next : {24, 24, 32, 32, 64, 64, 96, 96}) {
    const int wide = 6 * width;
    source += "  y = " + activate(convolve("x", width, wide, 1, 1, 1)) + "\n";
    source += "  y = " + activate(convolve("y", wide, wide, 3, next == width ? 1 : 2, wide)) + "\n";
    source += "  x = " + convolve("y", wide, next, 1, 1, 1) + (next == width ? " + x\n" : "\n");
    width = next;
  }
  model.define(source + "  return x.mean([2, 3])\n");
  return model;
}
