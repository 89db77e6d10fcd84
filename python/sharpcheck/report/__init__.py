"""The typed report, and its forms as text and as JSON."""
