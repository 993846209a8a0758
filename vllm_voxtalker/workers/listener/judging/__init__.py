"""From one pass of Whisper to the words' times and doubts."""
