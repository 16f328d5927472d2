"""Detection heads, box decoding and NMS."""
