"""What Berth shows of itself: health, metrics and logs."""
