"""What a recorded run would do on another shape."""
