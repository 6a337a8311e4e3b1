"""Fourth: each layer's integer weights, fitted to the inputs that it will really get."""
