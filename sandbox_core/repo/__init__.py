"""What git needs open, and what must stay shut."""
