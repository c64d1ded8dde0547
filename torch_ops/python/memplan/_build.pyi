# The build writes the module itself.
VERSION: str
TORCH_VERSION: str
COMMAND: str  # Relative to the package.
