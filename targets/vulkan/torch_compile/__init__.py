"""The parts of the `torch.compile` back end. They name a graph's arguments by their positions."""
