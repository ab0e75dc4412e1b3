"""What the front ends share when they capture a whole program."""
