"""How well memplan knows a request before it runs: predict, derived plans and memplan size."""
