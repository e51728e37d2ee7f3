"""From statements to a schedule, and from that to C++ or to C."""
