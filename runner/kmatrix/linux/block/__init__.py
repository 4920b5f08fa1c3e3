"""Block devices that are made of others: loop, device-mapper and md."""
