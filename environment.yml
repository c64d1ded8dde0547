# The toolchain that scripts/env creates when it is not given a LibTorch.
name: memplan
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Building
  - gxx_linux-64=14
  - cmake=4.4
  - ninja=1.13
  - ccache=4
  - pytorch=2.13.0=cpu_mkl*
  - spdlog=1.17
  - nlohmann_json=3.12
  - cli11=2.7
  - libboost-headers=1.91
  # The Python package and the model zoo
  - python=3.12
  - pip
  - pybind11=3
  - scikit-build-core=1.1
  - torchvision=0.28.0=cpu*
  - transformers=5.17
  - timm=1
  - scikit-learn=1
  # Tests and benchmarks
  - gtest=1.17
  - rapidcheck=2023.4.13
  - benchmark=1.9
  - pytest=9.1
  - prometheus_client=0.26
  - selenium=4
  - fastapi-core=0.136
  - uvicorn=0.54
  - gunicorn=25
  - distributed=2026.8
  - jemalloc=5.3
  - gperftools=2.18
  # Linters and fuzzing
  - clang=22
  - clangxx=22
  - clang-tools=22
  - compiler-rt=22
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
  # conda-forge has none that works with transformers 5.
  - pip:
      - sentence-transformers==6.3.*
