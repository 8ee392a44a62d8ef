"""The operations of --augment: random changes to training clips."""
