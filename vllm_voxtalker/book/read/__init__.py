"""From the files that a book comes in to its texts and passages."""
