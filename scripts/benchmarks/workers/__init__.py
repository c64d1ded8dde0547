"""Web servers whose workers share one limit, beside mallocs with none."""
