"""From enclosures to a certificate."""
