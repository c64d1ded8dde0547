# The build writes the module itself.
VERSION: str
TORCH_VERSION: str
# Both are relative to the package.
COMMAND: str
LIBRARY_FOLDER: str
