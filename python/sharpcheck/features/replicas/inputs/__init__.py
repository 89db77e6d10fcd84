"""What goes into each replica's loss besides its weights: samples, labels, modes and buffers."""
