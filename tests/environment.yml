# Checks and oracles, installed on top of ../environment.yml.
channels: [conda-forge]
dependencies:
  - biome
  - clang=22  # clang-tidy needs its headers
  - clang-tools=22
  - gtest
  - jsonschema
  - matplotlib-base
  - openai
  - ruff
  - mypy
  - peft
  - pytest
  - pytest-xdist
  - pytorch-cpu
  - scikit-learn  # for its data
  - spirv-tools
  - tqdm
  - transformers
  - typescript
  - vulkan-validation-layers
  - pip:
      - gguf
      - ml_dtypes
      - onnxruntime==1.24.4
      - sentence-transformers
