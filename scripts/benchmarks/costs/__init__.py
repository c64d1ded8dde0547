"""What memplan costs in memory on awkward but ordinary programs, beside two mallocs."""
