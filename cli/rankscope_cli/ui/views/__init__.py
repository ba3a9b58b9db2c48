"""What each page shows, from what the cluster and the bucket said. No I/O."""
