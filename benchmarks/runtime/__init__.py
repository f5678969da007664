"""What the runtime itself costs: a warm call, a recording, and a new process."""
