"""Large batches under split_batches, beside tcmalloc on the whole batch and on parts by hand."""
