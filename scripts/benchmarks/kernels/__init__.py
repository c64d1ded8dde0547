"""The kernel_cache that explain() recommends, beside the full cache."""
