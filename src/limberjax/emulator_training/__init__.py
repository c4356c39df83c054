"""Training an emulator of CAMB."""
