"""What a run went through, for the page: its modules, where their tensors were, and its losses and errors."""
