"""Language models: what quantizing costs them, and their speed beside llama.cpp."""

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
