# The Python package and the command. Build it with:
#   rattler-build build --recipe conda/recipe.yaml --channel conda-forge
context:
  # A build serves one release of torch. TORCH_VERSION in the environment chooses it.
  torch_version: ${{ env.get("TORCH_VERSION", default="2.13.0") }}

package:
  name: memplan
  version: 0.1.0

source:
  path: ..

build:
  script:
    env:
      # CMake's settings. The host environment holds every library, so none is fetched.
      SKBUILD_CMAKE_DEFINE: ${{ env.get("SKBUILD_CMAKE_DEFINE", default="FETCHCONTENT_FULLY_DISCONNECTED=ON") }}
    content: CMAKE_PREFIX_PATH=$PREFIX ${{ PYTHON }} -m pip install --no-build-isolation --no-deps --no-index .

requirements:
  build:
    - gxx_${{ target_platform }} 14.*
    - cmake >=3.25
    - ninja
  host:
    - python >=3.10
    - pip
    - scikit-build-core >=1.1
    - pytorch ==${{ torch_version }} cpu*
    - libtorch ==${{ torch_version }} cpu*
    - spdlog
    - nlohmann_json
    - cli11
    - libboost-headers
    - pybind11
  run:
    - python
    - pytorch ==${{ torch_version }}
    - typing_extensions
  ignore_run_exports:
    # Only their headers are used.
    by_name: [spdlog, fmt]

tests:
  - script:
      - memplan --version
      - python examples/serve.py > served.txt
      - grep -Eq '"runs_replayed":.?[1-9]' served.txt
    files:
      source: [examples/serve.py]

about:
  summary: A planning CPU allocator for PyTorch inference
