"""What an encoder is trained to do: objectives and tasks."""
