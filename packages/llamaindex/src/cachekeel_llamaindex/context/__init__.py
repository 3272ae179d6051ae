"""Makes retrieved context repeat byte for byte."""
