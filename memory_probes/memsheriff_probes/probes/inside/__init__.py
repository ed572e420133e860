"""What runs inside the watched project's interpreter."""
