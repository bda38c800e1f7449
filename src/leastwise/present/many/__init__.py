"""What a person reads of many fits."""
