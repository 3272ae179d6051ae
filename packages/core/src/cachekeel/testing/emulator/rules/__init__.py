"""What each model family looks up, writes and refuses, whatever the wire format."""
