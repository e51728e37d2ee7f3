"""The policy as one C99 header: its code, the text round it, and its trial by a compiler."""
