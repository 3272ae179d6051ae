"""A file per wire format: body to blocks, reply to bytes."""
