"""The methods that the paper compares itself with. They train whole tensors, and select nothing."""
