"""First: the float graph, rewritten and cut into steps, and the types that describe it once it is quantized."""
