"""`kvsafe-serve`, an OpenAI-compatible server. Its interface is the command, and not this code."""
