"""Third: which layers run in integers, and every tensor's scale and zero point."""
