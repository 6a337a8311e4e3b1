"""What labels mean: class names, class numbers and masks."""
