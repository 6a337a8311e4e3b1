"""The CIFAR model, training, and export of any PyTorch source."""
