"""What a run notes as it goes: its rows of metrics, its episodes and its time."""
